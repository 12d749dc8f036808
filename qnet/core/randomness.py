"""Randomness as a pure function of (seed, repeat, agent, purpose, iteration, position).

Nothing is carried from one draw to the next, so results do not depend on the number of ranks
and a checkpoint needs no generator state. The hash is SplitMix64's.
"""

import math
import zlib

import numpy as np

from qnet.core.arrays import Floats, Ints, Keys
from qnet.core.jit import inlined, kernel

STRIDE = np.uint64(0x9E3779B97F4A7C15)  # draw j of a key is draw 0 of key + j · STRIDE
_LAYERS = 256
_TAIL = 3.654152885361009  # where the base layer of a 256-layer ziggurat ends


def _hash_key(key: Keys, index: Keys) -> Keys:
    z = key + (index + np.uint64(1)) * STRIDE
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


_hash_scalar_key = inlined(_hash_key)


def derive_keys(seed: int, purpose: str, *indices: Ints | int) -> Keys:
    """One key for each combination of the broadcast indices, flattened."""
    keys = np.array([zlib.crc32(purpose.encode())], np.uint64)
    for index in (seed, *indices):
        keys = _hash_key(keys, np.atleast_1d(index).astype(np.uint64))
    return keys.ravel()


def draw_uniforms(keys: Keys, index: int) -> Floats:
    """One draw from [0, 1) for each key."""
    return (_hash_key(keys, np.array([index], np.uint64)) >> np.uint64(11)) * 2.0**-53


@inlined
def fold_key(key: np.uint64, index: int) -> np.uint64:
    """64 random bits, which also serve as the key of a sub-stream such as one iteration's."""
    return _hash_scalar_key(key, np.uint64(index))


@inlined
def convert_to_uniform(bits: np.uint64) -> float:
    """A number in [0, 1) from the leading 53 `bits`."""
    return np.int64(bits >> np.uint64(11)) * 2.0**-53


@inlined
def draw_uniform(key: np.uint64, index: int) -> float:
    """A draw from [0, 1)."""
    return convert_to_uniform(fold_key(key, index))


def _compute_ziggurat_edges() -> Floats:
    height = math.exp(-0.5 * _TAIL**2)
    area = _TAIL * height + math.sqrt(math.pi / 2) * math.erfc(_TAIL / math.sqrt(2))
    edges = [area / height, _TAIL]
    while len(edges) < _LAYERS:
        height += area / edges[-1]
        edges.append(math.sqrt(-2 * math.log(height)))
    return np.array([*edges, 0.0])


_EDGES = _compute_ziggurat_edges()
_HEIGHTS = np.exp(-0.5 * _EDGES**2)


@inlined
def _propose_normal(bits: np.uint64) -> tuple[np.uint64, float]:
    layer = bits & np.uint64(_LAYERS - 1)
    return layer, (np.int64(bits) >> 11) * 2.0**-52 * _EDGES[layer]


@kernel
def _draw_normal_slowly(bits: np.uint64) -> float:
    """The 1.5% of draws that fall in a wedge or the tail. Out of line, to keep `draw_normal` small."""
    while True:
        layer, x = _propose_normal(bits)
        if abs(x) < _EDGES[layer + np.uint64(1)]:
            return x
        if layer == 0:
            attempt = 1
            while True:
                excess = -math.log(1 - draw_uniform(bits, attempt)) / _TAIL
                if -2 * math.log(1 - draw_uniform(bits, attempt + 1)) > excess * excess:
                    return math.copysign(_TAIL + excess, x)
                attempt += 2
        low, high = _HEIGHTS[layer], _HEIGHTS[layer + np.uint64(1)]
        if low + draw_uniform(bits, 1) * (high - low) < math.exp(-0.5 * x * x):
            return x
        bits = fold_key(bits, 0)


@inlined
def draw_normal(key: np.uint64, index: int) -> float:
    """A draw from N(0, 1), by Marsaglia and Tsang's ziggurat."""
    bits = fold_key(key, index)
    layer, x = _propose_normal(bits)
    return x if abs(x) < _EDGES[layer + np.uint64(1)] else _draw_normal_slowly(bits)
