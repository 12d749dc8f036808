"""The Elias gamma and delta codes: universal codes with short codewords for small integers."""

from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np

from qnet.codes import bits
from qnet.codes.base import Batch, BatchArrays, Code
from qnet.codes.digits import encode_zigzag, format_gamma
from qnet.codes.intrinsics import i64, u64
from qnet.core.arrays import Bytes, Floats, Ints
from qnet.core.jit import bind_kernel, inlined, kernel


class Elias(Code):
    """Integers in the order 0, 1, −1, 2, −2, … take the Elias codewords of 1, 2, 3, …"""

    kind: str = "elias"

    variant: Literal["gamma", "delta"] = "gamma"
    """How a codeword stores its length: in unary (`gamma`), or gamma-coded (`delta`), for large integers."""

    def capacity(self, counts: Ints) -> Ints:
        return counts * bits.MAX_GAMMA_BITS // 8 + 1

    def encoder(self, batch: Batch) -> Callable[[], None]:
        return bind_kernel(_encode_rows, batch.arrays, batch.ideal_bits, self.variant == "delta")

    def decoder(self, batch: Batch) -> Callable[[], int]:
        return bind_kernel(_decode_rows, batch.arrays, self.variant == "delta")

    def count_integers(self, message: bytes) -> int:
        return _count_codewords(bits.pad_message(message), len(message), self.variant == "delta")

    def spell(self, integers: Sequence[int]) -> list[str]:
        indices = [encode_zigzag(int(integer)) for integer in integers]
        if self.variant == "gamma":
            return [format_gamma(index) for index in indices]
        return [format_gamma(len(tail)) + tail for tail in (f"{index + 1:b}"[1:] for index in indices)]


@inlined
def _read_codeword(data: Bytes, position: int, end: int, is_delta: bool) -> tuple[np.uint64, int]:
    number, position = bits.read_gamma(data, position, end)
    return bits.read_tail(data, position, end, i64(min(number, u64(65)))) if is_delta else (number, position)


@kernel
def _encode_rows(arrays: BatchArrays, ideal_bits: Floats, is_delta: bool) -> None:
    integers, starts, send_rounds, data, begins, ends = arrays
    end = 0
    for row in range(len(send_rounds)):
        begins[row] = end
        if send_rounds[row] >= 0:
            writer = bits.create_writer(end)
            for i in range(starts[row], starts[row + 1]):
                index = bits.encode_zigzag(integers[u64(i)])
                if is_delta:
                    length, tail = bits.split_tail(index)
                    writer = bits.write_wide(data, bits.write_gamma(data, writer, u64(length)), tail, length)
                else:
                    writer = bits.write_gamma(data, writer, index)
            end, ideal_bits[row] = bits.count_bytes(writer[0]), writer[0] - 8 * end
        ends[row] = end


@kernel
def _decode_rows(arrays: BatchArrays, is_delta: bool) -> int:
    integers, starts, send_rounds, data, begins, ends = arrays
    for row in range(len(send_rounds)):
        if send_rounds[row] >= 0:
            position, end = 8 * begins[row], ends[row]
            for i in range(starts[row], starts[row + 1]):
                index, position = _read_codeword(data, position, end, is_delta)
                integers[u64(i)] = bits.decode_zigzag(index)
            if not bits.is_at_end(data, position, end):
                return row
    return -1


@kernel
def _count_codewords(data: Bytes, end: int, is_delta: bool) -> int:
    """The zero padding of the last byte is never a complete codeword, so it is not counted."""
    position, count = 0, -1
    while position <= 8 * end:
        position, count = _read_codeword(data, position, end, is_delta)[1], count + 1
    return count
