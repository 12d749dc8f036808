"""The kernel loops that apply a componentwise rule with an adaptive spacing Δ for each row.

A rule's parameters are those for Δ = 1, and each loop rescales the first one to the row's Δ.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from qnet.core.arrays import Array, Floats, Ints, Keys
from qnet.core.jit import UnrolledLength, bind_kernel, get_unrolled_length, inlined
from qnet.core.randomness import convert_to_uniform, draw_uniform, fold_key
from qnet.quantizers.base import Rule, Symbols, derive_message_key
from qnet.quantizers.exponents import compute_spacing, fit_exponent, get_max_exponent, predict_exponent

MAX_INDEX = 2.0**20  # so that a square needs only a 32-bit product, and a multiple of Δ is finite
# A row this short gains nothing from SIMD, so its draws come from one hash and a congruential generator.
_MAX_SEQUENTIAL_DIM = 16
_MULTIPLIER = np.uint64(0xD1342543DE82EF95)  # from Steele and Vigna's tables of spectrally good multipliers

# Row starts, send rounds, row keys, exponents, expected exponents, the unrolled length and the constants.
Layout = tuple[Ints, Ints, Keys, Ints, Ints, UnrolledLength, Floats]
Row = tuple[np.uint64, int, np.uint64]  # its offset, its length and its message's key

# Indices of the constants, which are one array because each argument adds to the time of a call.
_INTEGER_RMS, _INPUT_RMS, _MAX_INTEGER_RMS, _POWER, _MAX_EXPONENT = range(5)


class Setpoint(NamedTuple):
    """The root mean squares that control a spacing."""

    integer_rms: float  # of the integers, which the adaptation holds
    input_rms: float  # of x/Δ, at which the integers have about `integer_rms`
    max_integer_rms: float  # above this, the sender fits a new spacing to x


def bind_loop(
    loop: Any, source: Array, target: Array, symbols: Symbols, parameters: Any, setpoint: Setpoint, power: int
) -> Callable[[], Any]:
    """Return a callable that runs a compiled `loop`. ``parameters[0]`` is proportional to Δ^`power`."""
    rows = symbols.rows
    constants = np.array([*setpoint, power, get_max_exponent(rows.dtype)])
    arrays = symbols.send_rounds, symbols.derive_row_keys(), symbols.exponents, symbols.expected_exponents
    layout = rows.starts, *arrays, get_unrolled_length(rows.dims), constants
    return bind_kernel(loop, source, target, layout, parameters)


@inlined
def _locate_row(layout: Layout, index: int, key: np.uint64) -> Row:
    starts, _, row_keys, _, _, unrolled, _ = layout
    if len(unrolled):
        return np.uint64(index * len(unrolled)), len(unrolled), row_keys[index] + key
    return np.uint64(starts[index]), starts[index + 1] - starts[index], row_keys[index] + key


@inlined
def _square_integer(integers: Ints, i: np.uint64) -> int:
    return int(np.int32(integers[i])) ** 2


@inlined
def _map_row(
    rule: Rule, source: Array, target: Array, integers: Ints, row: Row, exponent: int, parameters: Any
) -> tuple[bool, int]:
    """Return whether `rule` accepts every component, and the energy: the sum of the squared `integers`."""
    (begin, dim, key), in_range, energy = row, True, 0
    scaled = (parameters[0] * compute_spacing(exponent),) + parameters[1:]  # noqa: RUF005
    if dim <= _MAX_SEQUENTIAL_DIM:
        state = fold_key(key, 0)
        for j in range(dim):
            in_range &= rule(source, target, begin + np.uint64(j), convert_to_uniform(state), scaled)
            energy += _square_integer(integers, begin + np.uint64(j))
            state = state * _MULTIPLIER + np.uint64(1)
    else:
        for j in range(dim):
            in_range &= rule(source, target, begin + np.uint64(j), draw_uniform(key, j), scaled)
            energy += _square_integer(integers, begin + np.uint64(j))
    return in_range, energy


@inlined
def quantize_rows(rule: Rule, x: Floats, integers: Ints, layout: Layout, parameters: Any) -> int:
    """Quantize each active row with its expected spacing, or with a fitted one if that is far too small."""
    _, send_rounds, _, exponents, expected_exponents, _, constants = layout
    power, max_mean_square = int(constants[_POWER]), constants[_MAX_INTEGER_RMS] ** 2
    send_round, round_key = -1, np.uint64(0)
    for index in range(len(send_rounds)):
        if send_rounds[index] < 0:
            continue
        if send_rounds[index] != send_round:  # rows usually share the round, and so its hash
            send_round, round_key = send_rounds[index], derive_message_key(np.uint64(0), send_rounds[index])
        row, exponent = _locate_row(layout, index, round_key), np.int64(expected_exponents[index])
        in_range, energy = _map_row(rule, x, integers, integers, row, power * exponent, parameters)
        if not in_range or energy > max_mean_square * row[1]:
            vector = x[row[0] : row[0] + np.uint64(row[1])]
            exponent = fit_exponent(vector, constants[_INPUT_RMS], int(constants[_MAX_EXPONENT]))
            if not _map_row(rule, x, integers, integers, row, power * exponent, parameters)[0]:
                return index
        exponents[index] = exponent
    return -1


@inlined
def rebuild_rows(rule: Rule, integers: Ints, target: Floats, layout: Layout, parameters: Any) -> int:
    """Add each active row's values to `target`, and predict its next spacing, which is idempotent."""
    _, send_rounds, _, exponents, expected_exponents, _, constants = layout
    max_exponent, mean_square = int(constants[_MAX_EXPONENT]), constants[_INTEGER_RMS] ** 2
    for index in range(len(send_rounds)):
        if send_rounds[index] >= 0:
            round_key = derive_message_key(np.uint64(0), send_rounds[index])
            row, exponent = _locate_row(layout, index, round_key), np.int64(exponents[index])
            _, energy = _map_row(rule, integers, target, integers, row, exponent, parameters)
            expected_exponents[index] = predict_exponent(exponent, energy, mean_square * row[1], max_exponent)
    return -1
