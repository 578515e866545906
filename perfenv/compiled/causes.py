"""Why a method differs between the engines: its lines that Numba is known to read otherwise."""

import math
import operator
import random
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numba.core import types

from perfenv.compiled import idioms, records
from perfenv.compiled.methods import Methods
from perfenv.compiled.origins import Origins
from perfenv.compiled.reach import Reach
from perfenv.core.user_code import is_ours

# The product of two whole numbers below this does not wrap, and nor does a small power of most.
_LARGE, _SMALL_POWER = 2**31, 4
_MOST_SHOWN = 3
# In the order in which they are to be suspected.
_ADVICE = {
    "global generator": "draws from a global generator: draw from `rng`",
    "sum of flags": "adds True and False, which NumPy takes as `or`: write each as int(x > 0)",
    "inverted flag": "has ~ on True or False, which in Python is -2 or -1: write `not`",
    "ties": 'sorts, and the engines order ties differently: use argsort(kind="stable")',
    "clip": "clips whole numbers to fractions: write np.clip(x, low, high)",
    "wrapping": "may pass 2**63, where compiled whole numbers wrap: compute in floats",
    "alias": (
        "edits a dict or dataclass made there, of which a second name is a copy in compiled code: "
        "use one name"
    ),
    "tuple": "computes with a tuple or list field, which is compiled as an array: make it one",
}


def remedy(problem: object, methods: Methods, name: str, largest: float) -> str:
    """What to do about the method `name`. `largest` is the largest number seen in the step."""
    # A difference that `observe` passes on may have begun in the draws of `transition`.
    reach = Reach(problem, (name, "observe") if name == "transition" else (name,))
    has_tuples = any(isinstance(getattr(problem, n, None), tuple | list) for n in reach.names)
    found: dict[str, Any] = {}
    for function, dispatcher in _users_functions(methods, reach):
        numbers = (abs(c) for c in function.__code__.co_consts if isinstance(c, int))
        is_large = max([largest, *numbers]) >= _LARGE
        for cause, place in _suspects(dispatcher, is_large, has_tuples):
            found.setdefault(cause, place)
    return _advice(found)


def certain_difference(problem: object, methods: Methods, names: Iterable[str]) -> str | None:
    """Of the methods `names`, one with a line that differs, though no step may reach it."""
    for name in names:
        reach = Reach(problem, (name,))
        found = {
            cause: place
            for _, dispatcher in _users_functions(methods, reach)
            for result in dispatcher.overloads.values()
            for cause, place in _culprits(result.type_annotation, problem)
            # Once it is seeded, Numba's generator draws as NumPy's does.
            if cause != "global generator" or "seed" not in methods.reach.names
        }
        if found:
            return f"`{name}` differs between the engines on a line of its code. {_advice(found)}"
    return None


def _users_functions(methods: Methods, reach: Reach) -> Iterator[tuple[Any, Any]]:
    for function, dispatcher in methods.translator.dispatchers():
        if function.__code__ in reach.key and not is_ours(function.__module__ or ""):
            yield function, dispatcher


def _culprits(typed: Any, problem: object) -> Iterator[tuple[str, Any]]:
    origins = Origins(typed, problem)
    for expression, signature in typed.calltypes.items():
        cause, is_certain = None, False
        if (operation := getattr(expression, "op", None)) == "call":
            callee = typed.typemap[expression.func.name]
            cause = _of_a_call(getattr(callee, "typing_key", None), expression, signature.args)
            is_certain = cause == "global generator" or (
                cause == "clip" and _drops_fractions(expression, signature, typed, origins)
            )
        elif operation in ("binop", "unary"):
            operands = expression.list_vars()
            kinds = [typed.typemap[operand.name] for operand in operands]
            cause = _of_an_operator(expression.fn, kinds, is_large=False)
            if cause == "sum of flags":
                owners = {origins.owner(operand) for operand in operands}
                is_certain = "numpy" in owners and not origins.may_exclude(*operands)
            elif cause == "inverted flag":
                is_certain = origins.owner(expression.value) == "python"
        if cause and is_certain:
            yield cause, expression.loc


def _drops_fractions(call: Any, signature: Any, typed: Any, origins: Origins) -> bool:
    def is_fraction(bound: Any) -> bool:
        kind, value = typed.typemap[bound.name], origins.number(bound)
        is_whole = isinstance(value, float) and (value.is_integer() or math.isinf(value))
        return isinstance(getattr(kind, "dtype", kind), types.Float) and not is_whole

    result = getattr(signature.return_type, "dtype", None)
    is_numpys = not isinstance(typed.typemap[call.func.name], types.Dispatcher)
    bounds = [*call.args, *dict(call.kws).values()]
    return is_numpys and isinstance(result, types.Integer) and any(map(is_fraction, bounds))


def _advice(found: dict[str, Any]) -> str:
    lines = [
        f"Line {found[cause].line} of {Path(found[cause].filename).name} {advice}."
        for cause, advice in _ADVICE.items()
        if cause in found
    ]
    unknown = "Numba gives some line of it another meaning: write it with plain loops."
    return " ".join([*(lines[:_MOST_SHOWN] or [unknown]), "Or set `compiled = False`."])


def _suspects(dispatcher: Any, is_large: bool, has_tuples: bool) -> Iterator[tuple[str, Any]]:
    for result in dispatcher.overloads.values():
        typed = result.type_annotation
        for expression, signature in typed.calltypes.items():
            if (operation := getattr(expression, "op", None)) == "call":
                callee = typed.typemap[expression.func.name]
                cause = _of_a_call(getattr(callee, "typing_key", None), expression, signature.args)
            elif operation in ("binop", "inplace_binop", "unary"):
                kinds = [typed.typemap[variable.name] for variable in expression.list_vars()]
                function = (
                    expression.immutable_fn if operation == "inplace_binop" else expression.fn
                )
                cause = _of_an_operator(function, kinds, is_large)
            else:
                cause = "tuple" if operation == "arrayexpr" else None
            if cause is not None and (cause != "tuple" or has_tuples):
                yield cause, expression.loc


def _of_a_call(callee: Any, call: Any, kinds: Any) -> str | None:
    name = callee if isinstance(callee, str) else getattr(callee, "__name__", "")
    if isinstance(getattr(callee, "__self__", None), np.random.RandomState | random.Random):
        return "global generator"
    if str(name).endswith(("argsort", "argpartition")) and "kind" not in dict(call.kws):
        return "ties"
    if "clip" in str(callee) and callee is not idioms.clip:
        return "clip"
    if callee is idioms.power and all(isinstance(kind, types.Integer) for kind in kinds):
        return "wrapping"
    if callee is records.updated and isinstance(kinds[0], records.Record):
        return "alias"
    return None


def _of_an_operator(function: Any, kinds: list[Any], is_large: bool) -> str | None:
    if all(isinstance(types.unliteral(kind), types.Boolean) for kind in kinds):
        return {operator.add: "sum of flags", operator.invert: "inverted flag"}.get(function)
    if all(isinstance(kind, types.Integer) for kind in kinds):
        is_steep = getattr(kinds[-1], "literal_value", _LARGE) > _SMALL_POWER
        if function in (operator.pow, operator.lshift) and is_steep:
            return "wrapping"
        return "wrapping" if is_large and function in (operator.mul, operator.pow) else None
    is_field = any(isinstance(kind, types.Array) and not kind.mutable for kind in kinds)
    return "tuple" if is_field and function in (operator.add, operator.mul) else None
