"""Copying what a method returned into the chain's own arrays."""

import numpy as np
from numba import types

from perfenv.compiled.functions import compiled_only, helper
from perfenv.core.members import MISSHAPEN
from perfenv.core.samples import RESHAPED, TRUNCATED


@compiled_only
def put(target, source):
    """`target[...] = source`, if that keeps its shape and its value. The two must not overlap."""
    is_whole = not isinstance(target.dtype, types.Float)

    def number(target, source):
        target.flat[0] = source
        if is_whole and target.flat[0] != source:
            raise ValueError(TRUNCATED)

    def array(target, source):
        if source.shape != target.shape:
            raise ValueError(RESHAPED)
        for i, value in enumerate(source.flat):
            target.flat[i] = value
            if is_whole and target.flat[i] != value:
                raise ValueError(TRUNCATED)

    if isinstance(source, types.Array):
        return array
    if isinstance(source, types.Number | types.Boolean):
        return number
    return lambda target, source: put(target, np.array(source))


@compiled_only
def is_same(own, value):
    """Whether `value` is `own` itself, and not a view of it in another order."""
    if not (isinstance(value, types.Array) and (value.dtype, value.ndim) == (own.dtype, own.ndim)):
        return lambda own, value: False
    return lambda own, value: (
        value.ctypes.data == own.ctypes.data
        and value.strides == own.strides
        and value.shape == own.shape
    )


@compiled_only
def flattened(gradient, theta):
    """`flat_gradient` for compiled code."""
    if theta.ndim == 1 or (isinstance(gradient, types.Array) and gradient.ndim == 1):
        return lambda gradient, theta: gradient
    if not isinstance(gradient, types.Array):
        return lambda gradient, theta: flattened(np.array(gradient), theta)

    def table(gradient, theta):
        if gradient.shape != theta.shape:
            raise ValueError(MISSHAPEN)
        return gradient.ravel()

    return table


@helper
def copy(target: np.ndarray, to: int, source: np.ndarray, start: int, count: int) -> None:
    """Between our own arrays, whose sizes are known to fit."""
    for i in range(count):
        target.flat[np.uint64(to + i)] = source.flat[np.uint64(start + i)]
