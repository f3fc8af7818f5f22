"""A set of trials as 256 bits, and the vector instructions that compiled code uses on it.

In memory a set is a *line* of 32 bytes, in an array of any type. Read as 16 *lanes* of 16 bits, trial ``t`` is bit
``t // 16`` of lane ``t % 16``.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import extending

from tellwhy.direct.exact.trees.compiled import inner, intrinsic, step

LANES = 16
TRIALS = LANES * LANES
WORDS = 8
"""The int32 numbers in a line."""
LINES_OF_SUMS = TRIALS // WORDS
_TOGETHER = 4
_WAITING = LANES + 1
_VALUES = (_WAITING + _TOGETHER) * LANES
_COUNT = _VALUES + _TOGETHER
TALLY = _VALUES + LANES
"""The int16 numbers in a *tally*: 16 lines of sums, a line of zeros, the sets that wait, their values and count."""
_LANE, _INDEX = ir.IntType(LANES), ir.IntType(32)
_VECTOR = ir.VectorType(_LANE, LANES)


class _BitsType(numba.types.Type):
    """The type of a set while it is in a register."""


_BITS = _BitsType("Bits")
_register: Any = extending.register_model
_register(_BitsType)(lambda manager, kind: extending.models.PrimitiveModel(manager, kind, _VECTOR))


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Return the address of a set, from a contiguous array and the set's number in it."""
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.gep(builder.bitcast(data, _VECTOR.as_pointer()), [arguments[1]])


def _repeated(builder: Any, word: Any) -> Any:
    first = builder.insert_element(_VECTOR(ir.Undefined), word, _INDEX(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INDEX, LANES)(None))


@intrinsic
def load(typing_context: Any, sets: Any, at: Any) -> Any:
    """Return ``sets[at]``."""
    return _BITS(sets, numba.intp), lambda context, builder, *rest: builder.load(
        _address(context, builder, *rest), align=4
    )


@intrinsic
def store(typing_context: Any, sets: Any, at: Any, bits: Any) -> Any:
    """Do ``sets[at] = bits``."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=4)

    return numba.void(sets, numba.intp, _BITS), generate


@intrinsic
def all_if(typing_context: Any, condition: Any) -> Any:
    """Return the set of all trials if the condition is true, and otherwise the empty set."""
    return _BITS(numba.boolean), lambda context, builder, signature, arguments: _repeated(
        builder, builder.sext(arguments[0], _LANE)
    )


@intrinsic
def is_filled(typing_context: Any, bits: Any) -> Any:
    """Return whether the set has any trial."""
    whole = ir.IntType(TRIALS)
    return numba.boolean(_BITS), lambda context, builder, signature, arguments: builder.icmp_unsigned(
        "!=", builder.bitcast(arguments[0], whole), whole(0)
    )


def _operation(combine: Callable[[Any, Any, Any], Any]) -> Any:
    def typed(typing_context: Any, first: Any, second: Any) -> Any:
        return _BITS(_BITS, _BITS), lambda context, builder, signature, arguments: combine(builder, *arguments)

    return intrinsic(typed)


both = _operation(lambda builder, first, second: builder.and_(first, second))
either = _operation(lambda builder, first, second: builder.or_(first, second))
without = _operation(lambda builder, first, second: builder.and_(first, builder.not_(second)))


@intrinsic
def _add_waiting(typing_context: Any, tallies: Any, at: Any) -> Any:
    """Add each waiting value to the trials of its set, in the tally that starts at line ``at``.

    Line ``j`` of a tally gains ``value * (bits >> j)`` in each lane, which takes fewer instructions than picking out
    bit ``j`` does. That bit is ``(bits >> j) - 2 * (bits >> j + 1)``, so ``read_tally`` gets the sums back. Overflow on
    the way does no harm, as long as the sums themselves fit in 16 bits.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        start = _address(context, builder, signature, arguments)
        numbers = builder.bitcast(start, _LANE.as_pointer())
        sets = [builder.load(builder.gep(start, [_INDEX(_WAITING + at)]), align=2) for at in range(_TOGETHER)]
        values = [
            _repeated(builder, builder.load(builder.gep(numbers, [_INDEX(_VALUES + at)]))) for at in range(_TOGETHER)
        ]
        for bit in range(LANES):
            address = builder.gep(start, [_INDEX(bit)])
            line = builder.load(address, align=2)
            for bits, value in zip(sets, values, strict=True):
                line = builder.add(line, builder.mul(builder.lshr(bits, _VECTOR([bit] * LANES)), value))
            builder.store(line, address, align=2)

    return numba.void(tallies, numba.intp), generate


@inner
def add_where(tallies: np.ndarray, tally: int, bits: Any, value: int) -> None:
    """Add ``value`` to each trial of a set. Sets wait until there are several, which then share each write."""
    at, first = np.uint64(tally), tally * (TALLY // LANES)
    count = tallies[at, _COUNT]
    store(tallies, first + _WAITING + count, bits)
    tallies[at, np.uint64(_VALUES + count)], tallies[at, _COUNT] = value, (count + 1) & (_TOGETHER - 1)
    if count == _TOGETHER - 1:
        _add_waiting(tallies, first)


@step
def read_tally(tally: np.ndarray, weight: int, sums: np.ndarray) -> None:
    """Add ``weight`` times each trial's sum to ``sums``, and clear the tally."""
    for unused in range(tally[_COUNT], _TOGETHER):
        tally[_VALUES + unused] = 0
    _add_waiting(tally, 0)
    tally[_COUNT] = 0
    for trial in range(TRIALS):
        sums[trial] += np.int16(tally[trial] - 2 * tally[trial + LANES]) * weight
    for line in range(LANES):
        store(tally, line, all_if(False))
