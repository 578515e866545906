"""What a variable of typed code is in Python, where Numba's types do not say.

Numba has one kind of True, and Python two: NumPy's adds as `or`, and `~` makes Python's -2.
"""

import collections
import math
import operator
from typing import Any, Literal

import numpy as np
from numba.core import ir, types

from perfenv.compiled.generators import GeneratorType
from perfenv.compiled.statements import operation

Owner = Literal["numpy", "python"] | None
_DIRECTIONS = {operator.gt: 1, operator.ge: 1, operator.lt: -1, operator.le: -1}
_PYTHON_DRAWS = ("random", "normal", "uniform", "standard_normal", "exponential", "poisson")
_DEEPEST = 12


class Origins:
    def __init__(self, typed: Any, problem: object) -> None:
        self._kinds, self._problem = typed.typemap, problem
        self._values = collections.defaultdict(list)
        for block in typed.blocks.values():
            for statement in block.find_insts(ir.Assign):
                self._values[statement.target.name].append(statement.value)

    def source(self, value: Any) -> Any:
        """The expression that a variable holds, or None if that depends on the path taken."""
        for _ in range(_DEEPEST):
            if not isinstance(value, ir.Var):
                return value
            values = self._values[value.name]
            value = values[0] if len(values) == 1 else None
        return None

    def number(self, variable: ir.Var) -> Any:
        """Its value, if it is a constant or a field. Else None."""
        made = self.source(variable)
        if isinstance(made, ir.Const | ir.Global | ir.FreeVar):
            return made.value
        if operation(made) == "getattr":
            holder = self.source(made.value)
            if isinstance(holder, ir.Arg) and holder.name == "self":
                return getattr(self._problem, made.attr, None)
        return None

    def owner(self, variable: ir.Var, depth: int = _DEEPEST) -> Owner:
        """Whose class a number has. None unless that is certain."""
        made, known = self.source(variable), self.number(variable)
        if isinstance(known, np.generic | int | float):
            return "numpy" if isinstance(known, np.generic) else "python"
        match operation(made) if depth else None:
            case "getitem" | "static_getitem":
                return "numpy" if self._is_array(made.value) else None
            case "binop" | "inplace_binop" | "unary":
                owners = {self.owner(part, depth - 1) for part in made.list_vars()}
                if made.fn is operator.not_ or owners == {"python"}:
                    return "python"
                return "numpy" if "numpy" in owners else None
            case "call":
                return self._owner_of_a_result(made)
        return None

    def may_exclude(self, first: ir.Var, second: ir.Var) -> bool:
        """Whether two flags may never both be true, as in (x < -1) + (x > 1)."""
        flags = [self.source(first), self.source(second)]
        if any(operation(flag) != "binop" for flag in flags):
            return True
        if any(flag.fn not in _DIRECTIONS and flag.fn is not operator.eq for flag in flags):
            return True
        one, other = (self._bounded(flag) for flag in flags)
        return any(one[name] * other[name] <= 0 for name in one.keys() & other.keys())

    def _bounded(self, flag: Any) -> dict[str, int]:
        direction = _DIRECTIONS.get(flag.fn, 0)
        sides = (flag.lhs, direction), (flag.rhs, -direction)
        return {self._text(side): way for side, way in sides if self.number(side) is None}

    def _text(self, variable: ir.Var, depth: int = _DEEPEST) -> str:
        """The same for two expressions that are written alike."""
        made = self.source(variable)
        if not (depth and isinstance(made, ir.Expr)):
            return str(variable if made is None else made)
        parts = [self._text(part, depth - 1) for part in made.list_vars()]
        return f"{made.op}{[made._kws.get(key) for key in ('fn', 'attr')]}{parts}"

    def _is_array(self, variable: ir.Var) -> bool:
        """A tuple or a list arrives as a read-only array, and a helper may be given one."""
        kind, made = self._kinds[variable.name], self.source(variable)
        if not isinstance(kind, types.Array):
            return False
        if (known := self.number(variable)) is not None and operation(made) == "getattr":
            return isinstance(known, np.ndarray)
        return kind.mutable or (isinstance(made, ir.Arg) and made.name in ("theta", "sample"))

    def _owner_of_a_result(self, call: Any) -> Owner:
        made, function = self.source(call.func), self.number(call.func)
        if operation(made) == "getattr":
            if isinstance(self._kinds[made.value.name], GeneratorType):
                return "python" if made.attr in _PYTHON_DRAWS else None
            return "numpy" if self._is_array(made.value) and made.attr != "item" else None
        if isinstance(function, np.ufunc):
            return "numpy"
        is_plain = any(function is own for own in (bool, int, float, len))
        return "python" if is_plain or getattr(function, "__self__", None) is math else None
