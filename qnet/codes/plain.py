"""A base class for codes written in pure Python, which encode and decode one message at a time."""

from collections.abc import Callable, Iterable
from functools import partial

import numpy as np
from bitarray import bitarray

from qnet.codes.base import Batch, Code
from qnet.core.arrays import Ints
from qnet.core.errors import RunError

# The exceptions that a `decode` method raises on truncated or invalid input.
_DECODE_ERRORS = (ValueError, LookupError, ArithmeticError, StopIteration)


class PlainCode(Code):
    """A subclass sets `kind` and implements `encode` and `decode`. It keeps no state between messages."""

    def encode(self, integers: list[int]) -> bitarray:
        """Return any number of bits; the caller pads the last byte with zeros."""
        raise NotImplementedError

    def decode(self, bits: bitarray, count: int) -> Iterable[int]:
        """Return the first `count` integers in `bits`. Raise ValueError if `bits` is corrupt."""
        raise NotImplementedError

    def capacity(self, counts: Ints) -> Ints:
        return 32 * counts + 64

    def encoder(self, batch: Batch) -> Callable[[], None]:
        return partial(self._encode_rows, batch, self.capacity(np.diff(batch.starts)))

    def decoder(self, batch: Batch) -> Callable[[], int]:
        return partial(self._decode_rows, batch)

    def _encode_rows(self, batch: Batch, capacities: Ints) -> None:
        end = 0
        for row, send_round in enumerate(batch.send_rounds):
            batch.begins[row] = end
            if send_round >= 0:
                integers = batch.integers[batch.starts[row] : batch.starts[row + 1]]
                bits = bitarray(self.encode(integers.tolist()), endian="big")
                if bits.nbytes > capacities[row]:
                    raise RunError(
                        f"code '{self.kind}' wrote {bits.nbytes} bytes for {len(integers)} integers, "
                        f"above its capacity of {capacities[row]}; override `capacity` to return more"
                    )
                batch.data[end : end + bits.nbytes] = memoryview(bits.tobytes())
                end, batch.ideal_bits[row] = end + bits.nbytes, len(bits)
            batch.ends[row] = end

    def _decode_rows(self, batch: Batch) -> int:
        for row in np.flatnonzero(batch.send_rounds >= 0).tolist():
            integers = batch.integers[batch.starts[row] : batch.starts[row + 1]]
            bits = bitarray(batch.data[batch.begins[row] : batch.ends[row]].tobytes(), endian="big")
            try:
                integers[:] = np.fromiter(self.decode(bits, len(integers)), integers.dtype, len(integers))
            except _DECODE_ERRORS:
                return row
        return -1
