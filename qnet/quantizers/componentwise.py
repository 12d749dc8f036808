"""Provides the kernel loop of quantizers that process each component independently.

`compile_componentwise` makes a kernel of a function ``rule(source, target, i, draw, parameters)`` that
writes ``target[i]`` from ``source[i]`` and a uniform `draw`, and returns whether the value was in range.
The rule is inlined, so a draw that it ignores is never computed.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from qnet.core.arrays import Array, Ints, Keys, concatenate_ranges
from qnet.core.jit import bind_kernel, inlined
from qnet.core.randomness import STRIDE, draw_uniform
from qnet.quantizers.base import Rule, Symbols, compile_rule, derive_message_key

Layout = tuple[Ints, Ints, Keys, Keys]  # row starts, send rounds, row keys, component keys

_MAX_FLAT_DIM = 64  # up to this length, a loop per row costs more than reading a key per component


def bind_rule(
    rule: Any, source: Array, target: Array, symbols: Symbols, parameters: Any, *, random: bool
) -> Callable[[], Any]:
    """Return a callable that runs the compiled `rule`. `random` must be True if the rule uses `draw`."""
    rows, row_keys = symbols.rows, symbols.derive_row_keys()
    if not random:
        component_keys = np.broadcast_to(np.uint64(0), rows.size)  # never read, and allocates no memory
    elif rows.dims.max(initial=0) <= _MAX_FLAT_DIM:  # draw 0 of component j's key is draw j of its row's key
        lengths = rows.expand_to_rows(rows.dims)
        indices = concatenate_ranges(np.zeros_like(lengths), lengths).astype(np.uint64)
        component_keys = np.repeat(row_keys, lengths) + indices * STRIDE
    else:
        component_keys = np.zeros(0, np.uint64)  # disables the flat loop
    layout = rows.starts, symbols.send_rounds, row_keys, component_keys
    return bind_kernel(rule, source, target, layout, parameters)


def get_max_index(symbols: Symbols, spacing: float = 0.0) -> float:
    """Return the largest n that fits the integers' dtype and for which n · `spacing` fits the rows' dtype."""
    max_index = min(float(np.iinfo(symbols.integers.dtype).max), 2.0**62)
    return min(max_index, float(np.finfo(symbols.rows.dtype).max) / spacing) if spacing else max_index


@inlined
def store_index(integers: Ints, i: int, index: float, max_index: float) -> bool:
    """Write the integral float `index` to ``integers[i]``. Return False if it is NaN or out of range."""
    in_range = abs(index) <= max_index
    integers[i] = index if in_range else 0.0
    return in_range


@inlined
def _have_same_round(send_rounds: Ints) -> bool:
    differences = 0
    for row in range(len(send_rounds)):
        differences |= send_rounds[row] ^ send_rounds[0]
    return differences == 0 and send_rounds[0] >= 0


@inlined
def map_components(rule: Rule, source: Array, target: Array, layout: Layout, parameters: Any) -> int:
    """Apply `rule` to each component of the active rows. Return the first row that it rejects, or -1."""
    starts, send_rounds, row_keys, component_keys = layout
    if len(component_keys) and _have_same_round(send_rounds):
        send_round, in_range = send_rounds[0], True
        for i in range(len(component_keys)):
            key = derive_message_key(component_keys[i], send_round)
            in_range &= rule(source, target, i, draw_uniform(key, 0), parameters)
        if in_range:
            return -1
    for row in range(len(send_rounds)):
        if send_rounds[row] >= 0:
            key, in_range = derive_message_key(row_keys[row], send_rounds[row]), True
            begin = np.uint64(starts[row])
            for j in range(starts[row + 1] - starts[row]):
                in_range &= rule(source, target, begin + np.uint64(j), draw_uniform(key, j), parameters)
            if not in_range:
                return row
    return -1


compile_componentwise = partial(compile_rule, map_components)
