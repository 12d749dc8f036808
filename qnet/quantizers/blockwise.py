"""Provides the base class and kernel loop of quantizers that send one float32 scale per block of a row.

`compile_blockwise` makes a kernel of a function ``rule(source, target, scales, block, parameters)`` that
processes one block and returns whether its values were in range.
"""

from functools import partial
from typing import Any

import numpy as np

from qnet.core.arrays import Array, Floats, Ints, Keys
from qnet.core.jit import inlined
from qnet.core.kinds import Count
from qnet.quantizers.base import Quantizer, Rule, Symbols, compile_rule, derive_message_key

Layout = tuple[Floats, Ints, Ints, Ints, Keys, int]  # as unpacked in `map_blocks`
Block = tuple[np.uint64, np.uint64, int]  # its index in `scales`, its message's key, its offset in the row


class Blockwise(Quantizer):
    block: Count | None = None
    """The number of components per scale; a row's last block may be shorter. The default is the full row."""

    @property
    def _block_length(self) -> int:
        return self.block or 2**62  # longer than any row

    def get_max_block_length(self, dim: int) -> int:
        return min(self._block_length, max(dim, 1))

    def counts(self, dims: Ints) -> tuple[Ints, Ints]:
        return dims, -(-dims // self._block_length)

    def build_layout(self, symbols: Symbols) -> Layout:
        starts, keys = symbols.rows.starts, symbols.derive_row_keys()
        return symbols.scales, starts, symbols.scale_starts, symbols.send_rounds, keys, self._block_length


@inlined
def map_blocks(rule: Rule, source: Array, target: Array, layout: Layout, parameters: Any) -> int:
    """Apply `rule` to each block of the active rows. Return the first row that it rejects, or -1."""
    scales, starts, scale_starts, send_rounds, row_keys, block_length = layout
    for row in range(len(send_rounds)):
        if send_rounds[row] >= 0:
            key, begin = derive_message_key(row_keys[row], send_rounds[row]), starts[row]
            for scale_index in range(scale_starts[row], scale_starts[row + 1]):
                end = min(begin + block_length, starts[row + 1])
                block = np.uint64(scale_index), key, begin - starts[row]
                if not rule(source[begin:end], target[begin:end], scales, block, parameters):
                    return row
                begin = end
    return -1


compile_blockwise = partial(compile_rule, map_blocks)
