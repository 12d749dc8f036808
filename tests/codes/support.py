"""Provides a loopback link, a pure-Python code and random rows for the tests of codes."""

from dataclasses import replace

import numpy as np
from bitarray import bitarray
from bitarray.util import ba2int, int2ba

from qnet.codes.base import Code
from qnet.codes.plain import PlainCode
from qnet.core.arrays import compute_offsets

SENTINEL = 77
EXTREMES = [-(2**63), 2**63 - 1, -(2**63) + 1, 2**31, -(2**31), 2**31 - 1, 127, -127, 128, -128]


class Raw(PlainCode):
    kind: str = "raw"

    def encode(self, integers):
        return sum((int2ba(n, 65, signed=True) for n in integers), bitarray())

    def decode(self, bits, count):
        if bits.nbytes != -(-65 * count // 8):
            raise ValueError("unexpected byte count")
        return [ba2int(bits[65 * i : 65 * i + 65], signed=True) for i in range(count)]


class Loopback:
    """An encoder and a decoder for rows of lengths `counts`, which share `data` but not their models."""

    def __init__(self, code, counts, dtype="int64"):
        starts = compute_offsets(counts)
        self.sender = Code.model_validate(code).allocate_batch(np.zeros(starts[-1], dtype), starts)
        self.receiver = replace(
            self.sender, integers=self.sender.integers.copy(), models=self.sender.models.copy()
        )
        self.encode = Code.model_validate(code).encoder(self.sender)
        self.decode = Code.model_validate(code).decoder(self.receiver)

    def send_rows(self, rows, inactive=()):
        """Encode and decode `rows`, assert that the round trip is exact, and return the messages."""
        sender, receiver = self.sender, self.receiver
        sender.integers[:], receiver.integers[:] = np.concatenate(rows), SENTINEL
        sender.send_rounds[:] = 0
        sender.send_rounds[list(inactive)] = -1
        self.encode()
        self.ideal_bits = sender.ideal_bits[sender.send_rounds >= 0].sum()
        assert self.decode() == -1
        is_active = np.repeat(sender.send_rounds >= 0, np.diff(sender.starts))
        assert np.array_equal(receiver.integers, np.where(is_active, sender.integers, SENTINEL))
        assert np.array_equal(receiver.models, sender.models)
        return [
            sender.data[begin:end].tobytes() for begin, end in zip(sender.begins, sender.ends, strict=True)
        ]


def draw_row(rng, count, dtype="int64"):
    """Return `count` integers from a randomly chosen distribution: zero, sparse, narrow, wide or extreme."""
    width = 8 * np.dtype(dtype).itemsize
    uniform = rng.integers(-(2 ** (width - 1)), 2 ** (width - 1), count)
    rows = [
        np.zeros(count, np.int64),
        (uniform >> (width - 2)) * (rng.random(count) < 10 ** rng.uniform(-3, 0)),
        uniform >> rng.integers(width - 9, width),
        uniform >> rng.integers(0, width, count),
        uniform,
        rng.choice(EXTREMES, count),
        np.full(count, rng.choice([1, -2, *EXTREMES])),
    ]
    return rows[rng.integers(len(rows))].astype(dtype)


def compute_entropy_bytes(integers):
    counts = np.unique(integers, return_counts=True)[1]
    return -(counts @ np.log2(counts / counts.sum())) / 8
