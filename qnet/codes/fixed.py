"""The fixed-width code, which uses the same number of bits for every integer."""

from collections.abc import Callable, Sequence
from typing import Annotated

import numpy as np
from pydantic import Field

from qnet.codes import bits
from qnet.codes.base import Batch, BatchArrays, Code
from qnet.codes.digits import encode_zigzag, format_gamma
from qnet.codes.intrinsics import i64, u64
from qnet.core.arrays import Floats, Ints
from qnet.core.jit import bind_kernel, inlined, kernel
from qnet.core.kinds import Count


class Fixed(Code):
    """Send each integer's index in the order 0, 1, −1, 2, −2, …, in `width` bits."""

    kind: str = "fixed"

    width: Annotated[Count, Field(le=64)] | None = None
    """Integers beyond ±(2^(width − 1) − 1) are escaped. If omitted, each message's header holds its width."""

    def capacity(self, counts: Ints) -> Ints:
        return counts * (self.width + bits.MAX_GAMMA_BITS if self.width else 64) // 8 + 2

    def encoder(self, batch: Batch) -> Callable[[], None]:
        return bind_kernel(_encode_rows, batch.arrays, batch.ideal_bits, self.width or 0)

    def decoder(self, batch: Batch) -> Callable[[], int]:
        return bind_kernel(_decode_rows, batch.arrays, self.width or 0)

    def spell(self, integers: Sequence[int]) -> list[str]:
        """The width header belongs to no integer, so it is not shown."""
        indices = [encode_zigzag(int(integer)) for integer in integers]
        width = self.width or max(indices, default=0).bit_length()
        escape = 2**width - 1 if self.width else 2**64
        return [
            f"{index + 2**width:b}"[1:] if index < escape else "1" * width + format_gamma(index - escape)
            for index in indices
        ]


@inlined
def _get_escape(width: int) -> np.uint64:
    return u64(2**64 - 1) >> u64(-width & 63)


@kernel
def _encode_rows(arrays: BatchArrays, ideal_bits: Floats, fixed_width: int) -> None:
    integers, starts, send_rounds, data, begins, ends = arrays
    end = 0
    for row in range(len(send_rounds)):
        begins[row] = end
        if send_rounds[row] >= 0:
            values = integers[u64(starts[row]) : u64(starts[row + 1])]
            writer, width = bits.create_writer(end), fixed_width
            if not fixed_width:
                used_bits = u64(0)
                for i in range(len(values)):
                    used_bits |= bits.encode_zigzag(values[i])
                width = bits.bit_length(used_bits)
                writer = bits.write_gamma(data, writer, u64(width))
            for i in range(len(values)):
                index = bits.encode_zigzag(values[i])
                writer = bits.write_wide(data, writer, min(index, _get_escape(width)), width)
                if fixed_width and index >= _get_escape(width):
                    writer = bits.write_gamma(data, writer, index - _get_escape(width))
            end, ideal_bits[row] = bits.count_bytes(writer[0]), writer[0] - 8 * end
        ends[row] = end


@kernel
def _decode_rows(arrays: BatchArrays, fixed_width: int) -> int:
    integers, starts, send_rounds, data, begins, ends = arrays
    for row in range(len(send_rounds)):
        if send_rounds[row] < 0:
            continue
        position, end, width = 8 * begins[row], ends[row], fixed_width
        if not fixed_width:
            header, position = bits.read_gamma(data, position, end)
            if header > u64(64):
                return row
            width = i64(header)
        for i in range(starts[row], starts[row + 1]):
            if position + width > 8 * end:
                return row
            index = bits.read_wide(data, position, width)
            position += width
            if fixed_width and index == _get_escape(width):
                excess, position = bits.read_gamma(data, position, end)
                index += excess
            integers[u64(i)] = bits.decode_zigzag(index)
        if not bits.is_at_end(data, position, end):
            return row
    return -1
