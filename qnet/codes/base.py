"""Defines `Code`, the base class of every code, and `Batch`, the buffers that a code reads and writes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from qnet.core.arrays import Bytes, Floats, Ints, compute_offsets
from qnet.core.kinds import Kind

PADDING_BYTES = 16  # unused bytes at the end of every `data`, so that kernels can move 64-bit words

BatchArrays = tuple[Ints, Ints, Ints, Bytes, Ints, Ints]


@dataclass(frozen=True)
class Batch:
    """Rows of integers and their encoded messages.

    Row r is ``integers[starts[r]:starts[r + 1]]`` and its message is ``data[begins[r]:ends[r]]``.
    It is inactive if ``send_rounds[r]`` is negative: a code must not modify its integers or its model.
    Its model, ``models[model_starts[r]:model_starts[r + 1]]``, starts as zeros and is the only state
    that a code may keep. The encoder's and the decoder's models are equal after the same messages.
    """

    integers: Ints  # int64 or int32
    starts: Ints
    send_rounds: Ints
    data: Bytes
    begins: Ints
    ends: Ints
    models: Bytes
    model_starts: Ints
    ideal_bits: Floats  # the size of each row's message without packing overhead and padding

    @property
    def arrays(self) -> BatchArrays:
        """The first argument of every code's kernels."""
        return self.integers, self.starts, self.send_rounds, self.data, self.begins, self.ends


class Code(Kind):
    """A lossless map from integers to bytes. The decoder knows the integer count and the byte count."""

    family: ClassVar[str] = "code"
    builtin: ClassVar[dict[str, str]] = {
        "adaptive": "qnet.codes.adaptive:Adaptive",
        "elias": "qnet.codes.elias:Elias",
        "fixed": "qnet.codes.fixed:Fixed",
        "prefix": "qnet.codes.prefix:Prefix",
        "terminator": "qnet.codes.terminator:Terminator",
    }

    @classmethod
    def infer_kind(cls, keys: Mapping[str, Any]) -> str:
        return "terminator"

    def __hash__(self) -> int:
        """Hash only `kind`, so that equal codes share cached buffers even if a key holds a list or dict."""
        return hash(self.kind)

    def capacity(self, counts: Ints) -> Ints:
        """Return the maximum size in bytes of a message of each of `counts` integers."""
        raise NotImplementedError

    def count_model_bytes(self, counts: Ints) -> Ints:
        """Return the size of the model for a row of each of `counts` integers."""
        return np.zeros_like(counts)

    def allocate_batch(self, integers: Ints, starts: Ints) -> Batch:
        """Return a batch for these rows with new buffers, every row active and every model zeroed."""
        counts = np.diff(starts)
        send_rounds, begins, ends = np.zeros((3, len(counts)), np.int64)
        data = np.empty(self.capacity(counts).sum() + PADDING_BYTES, np.uint8)
        model_starts = compute_offsets(self.count_model_bytes(counts))
        models, ideal_bits = np.zeros(model_starts[-1], np.uint8), np.zeros(len(counts))
        return Batch(integers, starts, send_rounds, data, begins, ends, models, model_starts, ideal_bits)

    def encoder(self, batch: Batch) -> Callable[[], None]:
        """Return a callable that writes the messages contiguously from ``data[0]``.

        It sets `begins` and `ends` (equal for an inactive row), and the `ideal_bits` of active rows.
        """
        raise NotImplementedError

    def decoder(self, batch: Batch) -> Callable[[], int]:
        """Return a callable that fills `integers` and returns the first row with a corrupt message, or -1."""
        raise NotImplementedError

    def count_integers(self, message: bytes) -> int | None:
        """Return the number of integers in `message`, or None if the format does not determine it."""
        return None

    def spell(self, integers: Sequence[int]) -> list[str] | None:
        """Return each integer's codeword as text, or None if the code has no per-integer codewords."""
        return None
