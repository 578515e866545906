"""A NumPy generator in compiled code. It draws what NumPy would, and leaves the same state.

The commonest draws step PCG64 (O'Neill 2014) inline, which is three times as fast as NumPy's call
through a pointer. The rest call NumPy's own C functions (numpy/random/distributions.h).
`distributions.py` gives this type its methods.
"""

import ctypes
import functools
import inspect
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba.core import cgutils, types
from numba.extending import intrinsic, lower_cast, models, register_model

WORD = ir.IntType(64)
_WIDE = ir.IntType(128)
_PCG64_MULTIPLIER = 0x2360ED051FC65DA44385DF649FCCF645
_INTERFACE = ("state", "next_uint64", "next_uint32", "next_double")
_PCG64, _BITGEN, _BINOMIAL = range(len(_INTERFACE), len(_INTERFACE) + 3)
_BINOMIAL_WORDS = 32  # NumPy's `binomial_t` has 17
GENERATOR_WORDS = _BINOMIAL + _BINOMIAL_WORDS
_NUMBAS = types.NumPyRandomGeneratorType("NumPyRandomGeneratorType")


class GeneratorType(types.Type):
    """The address of the words of `words_of`."""

    def can_convert_to(self, context: Any, other: types.Type) -> Any:
        from numba.core.typeconv import Conversion

        return Conversion.safe if other == _NUMBAS else None


GENERATOR = GeneratorType("Generator")


@register_model(GeneratorType)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: GeneratorType) -> None:
        super().__init__(manager, kind, WORD)


def words_of(rng: np.random.Generator) -> tuple[int, ...]:
    """NumPy's C interface; the address of a PCG64's state, or else 0; that of its `bitgen_t`."""
    interface = rng.bit_generator.ctypes
    words = [
        ctypes.cast(getattr(interface, name), ctypes.c_void_p).value or 0 for name in _INTERFACE
    ]
    inline = type(rng.bit_generator) is np.random.PCG64 and _is_laid_out_as_expected()
    return *words, _pcg_address(rng.bit_generator) if inline else 0, interface.bit_generator.value


def _numpys(name: str, result: Any, *parameters: Any) -> Any:
    """NumPy's `random_<name>`, whose first argument is `bitgen(rng)`."""
    # By a name and not an address, so that machine code on disk serves another process.
    symbol, function = f"perfenv_random_{name}", _LIBRARY[f"random_{name}"]
    binding.add_symbol(symbol, ctypes.cast(function, ctypes.c_void_p).value)
    return types.ExternalFunction(symbol, result(types.intp, *parameters))


_LIBRARY = ctypes.CDLL(inspect.getfile(np.random._generator))
# By the number of their parameters, which are all real.
_REAL = (
    "standard_cauchy standard_exponential standard_normal standard_uniform",
    "chisquare exponential pareto power rayleigh standard_gamma standard_t weibull",
    "beta f gamma gumbel laplace logistic noncentral_chisquare wald",
    "noncentral_f triangular",
)
_WHOLE = ("", "geometric logseries poisson zipf", "negative_binomial")
NUMPYS = {
    name: _numpys(name, result, *[types.float64] * count)
    for result, groups in ((types.float64, _REAL), (types.int64, _WHOLE))
    for count, names in enumerate(groups)
    for name in names.split()
} | {
    "binomial": _numpys("binomial", types.int64, types.float64, types.int64, types.intp),
    "bounded": _numpys("bounded_uint64", *[types.int64] * 5),
    "interval": _numpys("interval", types.int64, types.int64),
}


def _pcg_address(bits: np.random.BitGenerator) -> int:
    return ctypes.c_uint64.from_address(bits.ctypes.state_address).value


@functools.cache
def _is_laid_out_as_expected() -> bool:
    """Where C has no 128-bit integers, NumPy keeps the halves the other way round."""
    bits = np.random.PCG64(0)
    state = bits.state["state"]
    expected = b"".join(state[name].to_bytes(16, "little") for name in ("state", "inc"))
    return ctypes.string_at(_pcg_address(bits), 32) == expected


def fixed_word(builder: Any, address: Any, slot: int) -> Any:
    """A word that does not change while a kernel runs."""
    words = builder.inttoptr(address, WORD.as_pointer())
    word = builder.load(builder.gep(words, [WORD(slot)], inbounds=True))
    word.set_metadata("invariant.load", builder.module.add_metadata([]))
    return word


@lower_cast(GeneratorType, types.NumPyRandomGeneratorType)
def _to_numbas(context: Any, builder: Any, source: Any, target: Any, address: Any) -> Any:
    generator = cgutils.create_struct_proxy(_NUMBAS)(context, builder)
    bits_type = types.NumPyRandomBitGeneratorType("bit_generator")
    bits = cgutils.create_struct_proxy(bits_type)(context, builder)
    for slot, name in enumerate(_INTERFACE):
        setattr(bits, f"fnptr_{name}" if slot else name, fixed_word(builder, address, slot))
    generator.bit_generator = bits._getvalue()
    return generator._getvalue()


@intrinsic
def numbas(typing: Any, rng: Any) -> Any:
    """The same generator, as Numba's own type."""
    return _NUMBAS(rng), lambda c, builder, _, given: _to_numbas(c, builder, rng, _NUMBAS, given[0])


@intrinsic
def bitgen(typing: Any, rng: Any) -> Any:
    return types.intp(rng), lambda c, builder, _, given: fixed_word(builder, given[0], _BITGEN)


@intrinsic
def binomial_cache(typing: Any, rng: Any) -> Any:
    """Where NumPy's binomial may keep what it has worked out for its last parameters."""
    return types.intp(rng), lambda c, builder, _, given: builder.add(given[0], WORD(8 * _BINOMIAL))


@intrinsic
def is_inline(typing: Any, rng: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        return builder.icmp_unsigned("!=", fixed_word(builder, given[0], _PCG64), WORD(0))

    return types.boolean(rng), emit


def _next_state(builder: Any, address: Any) -> tuple[Any, Any]:
    place = builder.inttoptr(fixed_word(builder, address, _PCG64), _WIDE.as_pointer())
    state, increment = (builder.load(builder.gep(place, [WORD(i)]), align=8) for i in (0, 1))
    return place, builder.add(builder.mul(state, _WIDE(_PCG64_MULTIPLIER)), increment)


@intrinsic
def peek(typing: Any, rng: Any) -> Any:
    """The 64 bits that a PCG64 will give next."""

    def emit(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        state = _next_state(builder, given[0])[1]
        high = builder.trunc(builder.lshr(state, _WIDE(64)), WORD)
        folded, turn = builder.xor(high, builder.trunc(state, WORD)), builder.lshr(high, WORD(58))
        back = builder.and_(builder.neg(turn), WORD(63))
        return builder.or_(builder.lshr(folded, turn), builder.shl(folded, back))

    return types.uint64(rng), emit


@intrinsic
def advance(typing: Any, rng: Any) -> Any:
    """Use up the bits of `peek`."""

    def emit(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        place, state = _next_state(builder, given[0])
        builder.store(state, place, align=8)
        return context.get_dummy_value()

    return types.none(rng), emit


@intrinsic
def with_sign(typing: Any, x: Any, bit: Any) -> Any:
    """−x if `bit` is 1. A branch here would be mispredicted half the time."""

    def emit(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        flipped = builder.xor(builder.bitcast(given[0], WORD), builder.shl(given[1], WORD(63)))
        return builder.bitcast(flipped, ir.DoubleType())

    return types.float64(types.float64, types.int64), emit
