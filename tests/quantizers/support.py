"""Provides a plug-in quantizer, row builders and a round trip for the tests of quantizers."""

import numpy as np

from qnet.core.arrays import Ragged
from qnet.core.rows import Rows
from qnet.quantizers.base import Quantizer
from qnet.quantizers.per_segment import PerSegment
from qnet.quantizers.plugin import VectorQuantizer

ADAPTIVE_ANQ = {"kind": "anq", "eta": "adaptive"}
ADAPTIVE_SPECS = [
    ADAPTIVE_ANQ,
    ADAPTIVE_ANQ | {"omega": 0.3},
    {"kind": "dithered", "width": "adaptive"},
    {"kind": "deadzone", "width": "adaptive"},
    {"kind": "deadzone", "width": "adaptive", "threshold": 0.5},
]


class Ternary(VectorQuantizer):
    """Represents third-party quantizers in the contract suite."""

    kind: str = "ternary"
    unbiased = True
    scale_count = 1

    def bounds(self, dim):
        return np.sqrt(dim) - 1, 0.0

    def quantize(self, x, rng):
        peak = np.abs(x).max()
        return np.sign(x) * (rng.random(len(x)) * peak < np.abs(x)), [peak]

    def rebuild(self, integers, scales, dim, rng):
        return integers * scales[0]


class ThreeSegments(PerSegment):
    """Splits a vector of any length into three unequal segments, for the contract suite's ragged rows."""

    def split_dim(self, dim):
        return [dim // 5, dim // 2, dim - dim // 5 - dim // 2]


def resolve_quantizer(spec, dim=20, step=0.5):
    return Quantizer.model_validate(spec).resolved(step, dim)


def build_rows(dims, repeats=1, dtype="float64", seed=3):
    return Rows(np.arange(len(dims)), np.arange(repeats), np.array(dims, np.int64), seed, dtype)


def draw_gaussian(rows, seed=0):
    return np.random.default_rng(seed).standard_normal(rows.size).astype(rows.dtype)


def run_round_trip(quantizer, rows, x, send_rounds=0):
    """Return the sender's symbols, and the values that a receiver rebuilds from a copy of them."""
    sent, received = quantizer.allocate_symbols(rows), quantizer.allocate_symbols(rows)
    values = rows.allocate_zeros()
    sent.send_rounds[:] = received.send_rounds[:] = send_rounds
    assert quantizer.bind_quantize(x, sent)() == -1
    received.integers[:], received.scales[:] = sent.integers, sent.scales
    received.exponents[:] = sent.exponents
    quantizer.bind_rebuild(received, values, 1.0)()
    return sent, values


def get_row_bytes(symbols, values, row):
    parts = (
        Ragged(symbols.integers, symbols.integer_starts),
        Ragged(symbols.scales, symbols.scale_starts),
        Ragged(values, symbols.rows.starts),
    )
    return [part.get_part(row).tobytes() for part in parts]
