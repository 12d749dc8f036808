"""The adaptive code's context model, which predicts each coordinate from its earlier messages.

An integer is coded as its bit length, the bits below its leading one, and its sign. The length is coded
in unary steps from the predicted length, so a coordinate that is usually zero takes one binary decision.
"""

import numpy as np

from qnet.codes.bits import apply_sign, bit_length, get_magnitude
from qnet.codes.intrinsics import i64, u64
from qnet.codes.range_coder import PROBABILITY_BITS, Coder, code_bit, code_raw, pack_context
from qnet.core.arrays import Array, Bytes, Ints
from qnet.core.jit import inlined

_FRACTION_BITS = 14  # mean bit lengths are fixed-point numbers
_ONE = 1 << _FRACTION_BITS
_LOW_LEVELS = 12  # a mean below 1 is quantized to one level per octave, and a larger one to four per unit
_LEVEL_COUNT = _LOW_LEVELS + 16
_MODELED_STEPS = 4  # unary steps in each direction that have a context; later steps cost one bit each
_SIGN_CONTEXTS = 8 * 3  # a coordinate's last three signs × the sign of the preceding integer
_PATTERN_COUNT = 17  # which of its last four integers were nonzero; or none, but one of the last eight
_MIN_PATTERN_LENGTH = 64  # shorter rows have too few integers to train more than two patterns

# A model is an array of uint32: the message count, the contexts, and then one word per coordinate, which
# holds its mean bit length (21 bits), its last signs (3) and a history of nonzero flags (8).
_STEP_OFFSET = 1
_SECOND_BIT_OFFSET = _STEP_OFFSET + 9 * 2 * _MODELED_STEPS
_PATTERN_OFFSET = _SECOND_BIT_OFFSET + 8
_PATTERN_SIZE = _LEVEL_COUNT + _SIGN_CONTEXTS
_OFFSET_BY_HISTORY = _PATTERN_OFFSET + _PATTERN_SIZE * np.array([h % 16 or min(h, 16) for h in range(256)])

# Per integer: a modeled bit takes up to PROBABILITY_BITS, plus up to 64 raw steps and 62 raw bits.
MAX_BYTES = ((_MODELED_STEPS + 3) * (PROBABILITY_BITS + 1) + 64 + 62) // 8 + 1


def count_model_words(counts: Ints) -> Ints:
    pattern_counts = np.where(counts < _MIN_PATTERN_LENGTH, 2, _PATTERN_COUNT)
    return _PATTERN_OFFSET + _PATTERN_SIZE * pattern_counts + counts


@inlined
def _set_priors(contexts: Array) -> None:
    for index in range(1, len(contexts)):
        level = (index - _PATTERN_OFFSET) % _PATTERN_SIZE
        if index >= _PATTERN_OFFSET and level < _LOW_LEVELS:
            contexts[index] = pack_context(5 << (PROBABILITY_BITS - 3 - min(_LOW_LEVELS - 1 - level, 6)), 3)
        else:
            contexts[index] = pack_context(1 << (PROBABILITY_BITS - 1), 1)


@inlined
def _quantize_mean(mean: int) -> int:
    if mean < _ONE:
        return bit_length(u64(mean >> (_FRACTION_BITS + 1 - _LOW_LEVELS)))
    quarters = mean >> (_FRACTION_BITS - 2)
    return _LOW_LEVELS - 4 + min(quarters, 16 + (quarters & 3))


@inlined
def _code_length(
    data: Bytes, coder: Coder, model: Array, level: int, start: int, above: bool, length: int, decoding: bool
) -> tuple[Coder, int]:
    """Code `length` in unary steps: upwards from `start` + 1 if `above`, else downwards from `start`."""
    offset = _STEP_OFFSET + (2 * (max(level - _LOW_LEVELS + 2, 0) >> 1) + above) * _MODELED_STEPS
    current, step, has_next = start + above, 0, True
    while has_next and current != (64 if above else 0):
        if step < _MODELED_STEPS:
            coder, has_next = code_bit(data, coder, model, offset + step, current != length, decoding)
        else:
            coder, bit = code_raw(data, coder, u64(current != length), 1, decoding)
            has_next = bit != 0
        current += has_next if above else -i64(has_next)
        step += 1
    return coder, current


@inlined
def _code_magnitude(
    data: Bytes, coder: Coder, model: Array, length: int, magnitude: np.uint64, decoding: bool
) -> tuple[Coder, np.uint64]:
    if length == 1:
        return coder, u64(1)
    width = length - 2
    second_bit = (magnitude >> u64(width)) & u64(1) != 0
    coder, second_bit = code_bit(data, coder, model, _SECOND_BIT_OFFSET + min(width, 7), second_bit, decoding)
    coder, raw_bits = code_raw(data, coder, magnitude, width, decoding)
    return coder, u64(2 + second_bit) << u64(width) | raw_bits


@inlined
def _update_coordinates(coordinates: Array, values: Ints, message_count: int) -> None:
    """Means start as running averages, and end as moving ones: slower if small, since zeros say little."""
    shift = bit_length(u64(message_count + 1)) - 1
    for i in range(len(values)):
        mean, signs, history = _unpack_coordinate(coordinates[i])
        length = bit_length(get_magnitude(values[i]))
        mean += (length * _ONE - mean) >> min(shift, 6 if mean < 2 * _ONE else 4)
        signs = (2 * signs + (values[i] < 0)) & 7 if length else signs
        coordinates[i] = mean << 11 | signs << 8 | (2 * history + (length > 0)) & 255


@inlined
def _unpack_coordinate(word: int) -> tuple[int, int, int]:
    return i64(word) >> 11, i64(word) >> 8 & 7, i64(word) & 255


@inlined
def code_row(data: Bytes, coder: Coder, model: Array, values: Ints, decoding: bool) -> Coder:
    """Encode `values`, or decode into them if `decoding`, and update `model`."""
    coordinates = model[u64(len(model) - len(values)) :]
    message_count = i64(model[0])
    if message_count == 0:
        _set_priors(model[: u64(len(model) - len(values))])
    model[0] = min(message_count + 1, 2**16)
    # In early messages, the prediction relies on the mean bit length of the preceding integers.
    local_mean, local_weight = _ONE // 2, 2 * _ONE // (message_count + 2)
    history_mask = 1 if len(values) < _MIN_PATTERN_LENGTH else 255
    for i in range(len(values)):
        mean, signs, history = _unpack_coordinate(coordinates[i])
        expected = mean + ((local_mean - mean) * local_weight >> _FRACTION_BITS)
        level, predicted = _quantize_mean(expected), min(expected >> _FRACTION_BITS, 63)
        offset = _OFFSET_BY_HISTORY[u64(history & history_mask)]

        value = 0 if decoding else i64(values[i])
        length = bit_length(get_magnitude(value))
        coder, above = code_bit(data, coder, model, offset + level, length > predicted, decoding)
        if above or predicted:
            coder, length = _code_length(data, coder, model, level, predicted, above, length, decoding)
        if length:
            coder, magnitude = _code_magnitude(data, coder, model, length, get_magnitude(value), decoding)
            previous = values[u64(i - 1)] if i else 0
            sign_index = offset + _LEVEL_COUNT + 8 * ((previous != 0) + (previous < 0)) + signs
            coder, negative = code_bit(data, coder, model, sign_index, value < 0, decoding)
            value = apply_sign(magnitude, i64(negative))
        if decoding:
            values[i] = value
        local_mean += (length * _ONE - local_mean) >> min(bit_length(u64(i + 1)), 5)
    _update_coordinates(coordinates, values, message_count)
    return coder
