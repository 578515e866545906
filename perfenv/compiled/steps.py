"""A problem's step as a kernel, written out for the shape of its state and its sample.

A user's method is given copies of θ and of the sample, and what it returns is read in full before
the state is overwritten. So it means the same here as in Python. Our own skip the copies.
"""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from perfenv.compiled import copying
from perfenv.compiled.functions import function_from, helper
from perfenv.compiled.kernels import Kernel
from perfenv.compiled.methods import METHODS, Methods, compiled_method
from perfenv.compiled.structs import Struct
from perfenv.core.defensive_copy import MAX_COPIED, read_only
from perfenv.core.members import observe_parameters
from perfenv.core.samples import Layout

_STAND_IN = np.random.default_rng(0)  # until the chain gives its own


def buffers(layout: Layout) -> list[np.ndarray]:
    """An array for each leaf. A number's has one entry."""
    return [np.zeros(leaf.shape or 1, leaf.dtype) for leaf in layout.leaves]


def _named(prefix: str, arrays: list[np.ndarray]) -> dict[str, np.ndarray]:
    return {f"{prefix}{i}": array for i, array in enumerate(arrays)}


class Step:
    """A step as `kernel`, which works in place on the arrays given. None if it stays in Python."""

    def __init__(
        self,
        methods: Methods,
        layouts: tuple[Layout, Layout],
        state: list[np.ndarray],
        theta: np.ndarray,
        sample: np.ndarray,
    ) -> None:
        """`layouts` are the state's and the sample's. `theta` is in its own shape."""
        self._methods, self._layouts, self._shared = methods, layouts, sample is state[0]
        seen = [a.copy() if a.size <= MAX_COPIED else read_only(a) for a in state]
        self.struct = Struct(
            fields=methods.fields,
            theta=read_only(theta),
            lent_theta=theta.copy(),
            gradient=theta.flatten(),
            sample=sample,
            rng=_STAND_IN,
            **_named("state", state),
            **_named("next", buffers(layouts[0])),
            **_named("seen", seen),
            **_named("part", buffers(layouts[1])),
        )
        names = [name for name in METHODS if hasattr(methods.cls, name)]
        self.kernel = methods.kernel(
            self._body(None), self.struct, lambda: ((n, self._body(n)) for n in names)
        )

    def alone(self, name: str) -> Kernel | None:
        """The part of a step that calls one method. `loss_gradient` fills the member `gradient`."""
        body = self._body(name)
        return self._methods.kernel(body, self.struct, lambda: iter([(name, body)]))

    def _body(self, only: str | None) -> Callable[..., float]:
        return _step(
            self._methods.translator, self._methods.cls, *self._layouts, self._shared, only
        )


def on_rows(
    methods: Methods, name: str, layout: Layout, shape: tuple[int, ...]
) -> tuple[Callable[..., Any], Struct]:
    """The method `name` as `function(struct, flat_theta, row)`, and that struct."""
    if methods.translator is None and not layout.structured and len(shape) == 1:
        return compiled_method(None, methods.cls, name), methods.fields
    parts = _named("part", buffers(layout))
    struct = Struct(fields=methods.fields, lent_theta=np.zeros(shape), **parts)
    return _on_rows(methods.translator, methods.cls, name, layout), struct


@functools.cache
def _on_rows(translator: Any, cls: type, name: str, layout: Layout) -> Callable[..., Any]:
    code = _Code(translator, cls)
    code.call("value", name, code.lend("theta"), code.unpack(layout, "row"))
    result = "flattened(value, s.lent_theta)" if name == "loss_gradient" else "value"
    return helper(code.function("s, theta, row", result))


@functools.cache
def _step(
    translator: Any,
    cls: type,
    state: Layout,
    sample: Layout,
    sample_is_state: bool,
    only: str | None,
) -> Callable[..., float]:
    code = _Code(translator, cls)
    if only in (None, "transition"):
        code.call("new", "transition", code.assemble(state, "state"), code.theta(), "s.rng")
        _store_state(code, state)
    if only in (None, "observe") and not sample_is_state:
        _store_sample(code, cls, state, sample)
    if only in ("transition", "observe"):
        return code.function("s", "0.0")
    if sample.structured and only is None:  # `observe` has just filled the parts
        given = code.assemble(sample, "part")
    else:
        given = code.unpack(sample, "s.sample")
    code.call("value", only or "loss", code.theta(), given)
    if only == "loss_gradient":
        code.add("put(s.gradient, flattened(value, s.lent_theta))", "value = 0.0")
    return code.function("s", "value")


def _store_state(code: "_Code", state: Layout) -> None:
    for i, part in enumerate(code.parts(state, "new")):
        code.add(f"new{i} = {part}", f"moved{i} = not is_same(s.state{i}, new{i})")
        code.add(f"if moved{i}: put(s.next{i}, new{i})")
    for i, leaf in enumerate(state.leaves):
        size = f"s.state{i}.size" if leaf.shape else 1
        code.add(f"if moved{i}: copy(s.state{i}, 0, s.next{i}, 0, {size})")


def _store_sample(code: "_Code", cls: type, state: Layout, sample: Layout) -> None:
    if (observe := getattr(cls, "observe", None)) is None:
        code.add(f"seen = {code.assemble(state, 'state')}")
    else:
        for i, leaf in enumerate(state.leaves):
            if not code.trusted and (size := math.prod(leaf.shape)) <= MAX_COPIED:
                code.add(f"copy(s.seen{i}, 0, s.state{i}, 0, {size})")
        given = code.assemble(state, "state" if code.trusted else "seen")
        keywords = [
            f"{name}={code.theta() if role == 'theta' else 's.rng'}"
            for role, name in observe_parameters(observe, 2).items()
        ]
        code.call("seen", "observe", given, *keywords)
    if not sample.structured:
        code.add("put(s.sample, seen)")
        return
    for i, (part, span) in enumerate(zip(code.parts(sample, "seen"), sample.spans, strict=True)):
        code.add(f"put(s.part{i}, {part})")
        code.add(f"copy(s.sample, {span.start}, s.part{i}, 0, {span.stop - span.start})")


class _Code:
    """The lines of a function of the struct `s`, and the names that they use.

    With no translator the methods are our own. They are trusted not to edit their arguments, and
    get Numba's own NamedTuples and dicts.
    """

    def __init__(self, translator: Any, cls: type) -> None:
        self._translator, self._cls, self.trusted = translator, cls, translator is None
        self._lines: list[str] = []
        self._last_lines: list[str] = []
        self._names = {
            name: getattr(copying, name) for name in ("copy", "put", "is_same", "flattened")
        }

    def add(self, *lines: str) -> None:
        self._lines += lines

    def theta(self) -> str:
        return "s.theta" if self.trusted else self.lend("s.theta")

    def lend(self, theta: str) -> str:
        """An expression for a copy of `theta`, in θ's own shape."""
        self.add(f"copy(s.lent_theta, 0, {theta}, 0, s.lent_theta.size)")
        return "s.lent_theta"

    def call(self, result: str, method: str, *arguments: str) -> None:
        self._names[method] = compiled_method(self._translator, self._cls, method)
        self.add(f"{result} = {method}(s.fields, {', '.join(arguments)})")

    def unpack(self, layout: Layout, row: str) -> str:
        """An expression for the sample that `row` holds."""
        if self.trusted and not layout.structured:
            return row
        for i, span in enumerate(layout.spans):
            count = span.stop - span.start if layout.structured else f"{row}.size"
            self.add(f"copy(s.part{i}, 0, {row}, {span.start}, {count})")
        return self.assemble(layout, "part")

    def assemble(self, layout: Layout, prefix: str, first: int = 0) -> str:
        """An expression for the value whose leaves are the members `prefix`0, `prefix`1, ..."""
        if layout.container is None:
            return f"s.{prefix}{first}{'' if layout.shape else '[0]'}"
        members = ""
        for key, child in zip(layout.keys, layout.children, strict=True):
            members += f"{key!r}: " if self.trusted and layout.container is dict else ""
            members += f"{self.assemble(child, prefix, first)}, "
            first += len(child.leaves)
        if layout.container is tuple:
            return f"({members})"
        if self.trusted:
            is_dict = layout.container is dict
            return f"{{{members}}}" if is_dict else f"{self._name(layout.container)}({members})"
        records = self._translator.records
        record = f"{self._name(records.maker(layout.container, layout.keys))}(({members}))"
        if issubclass(layout.container, tuple):
            return record
        cell = f"cell{len(self._last_lines)}"
        self.add(f"{cell} = {self._name(records.cell)}({record})")
        self._last_lines.append(f"{self._name(records.release)}({cell})")
        return cell

    def parts(self, layout: Layout, value: str) -> Iterator[str]:
        """An expression for each leaf of `value`."""
        if not layout.structured:
            yield value
        for key, child in zip(layout.keys, layout.children, strict=True):
            if layout.container is tuple or (layout.container is dict and type(key) is str):
                part = f"{value}[{key!r}]"
            elif self.trusted:
                part = f"{value}.{key}"
            else:
                part = f"{self._name(self._translator.records.getter(key))}({value})"
            yield from self.parts(child, part)

    def function(self, parameters: str, result: str) -> Callable[..., Any]:
        lines = [f"def step({parameters}):", *self._lines, *self._last_lines, f"return {result}"]
        return function_from("\n ".join(lines), self._names)

    def _name(self, function: object) -> str:
        self._names[name := f"function{len(self._names)}"] = function
        return name
