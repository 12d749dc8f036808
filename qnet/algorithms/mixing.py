"""Applies a rank's rows of the combination matrix A to the replicas that it holds."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from qnet.comm.context import ChannelContext
from qnet.core.arrays import Bools, Floats, Ints
from qnet.core.errors import EquationError
from qnet.core.jit import UnrolledLength, bind_kernel, get_unrolled_length, inlined, kernel

_TILE = 1024  # components summed at a time, so that the sum stays in the first-level cache

Gains = tuple[float, float, float]  # of the output's old value, the agent's replica and the sum over A
Matrix = tuple[Ints, Ints, Floats]  # CSR row starts, each entry's offset in x, and its value
Term = tuple[float, np.uint64]  # a weight, and the offset of the values that it applies to
Entries = tuple[Ints, Floats, int, int]  # offsets, values, the column in use, and the end of an agent's row


class Mixer:
    """Holds the hosted rows of A, and repairs them when links close or agents fail."""

    def __init__(self, context: ChannelContext) -> None:
        self._context, self._weights = context, context.routing.weights
        if self._weights.components is None:
            columns = len(context.rows.repeats) if context.outages else 1
            self._weights = replace(self._weights, values=np.tile(self._weights.values[:, None], columns))
            self._row_agents = np.repeat(context.rows.agents, np.diff(self._weights.starts))
            self._is_open = np.ones(self._weights.values.shape, bool)
            context.failure_callbacks.append(lambda: self._bind_repair()())

    def bind_mixing(self, out: Floats, x: Floats, gains: Gains, is_scalar: bool) -> Callable[[], None]:
        """Return a function that sets out_k = a·out_k + b·x_k + c·Σ_l A_kl x_l, for `gains` (a, b, c)."""
        weights, rows, x_rows = self._weights, self._context.rows, self._context.replica_rows
        if is_scalar:
            if weights.components is not None:
                raise EquationError("a scalar cannot be mixed by a block matrix A; use subspace: consensus")
            rows, x_rows = rows.with_dims(1), x_rows.with_dims(1)
        indices = x_rows.find_indices(weights.agents)
        offsets = x_rows.agent_starts[indices]
        if weights.components is not None:
            matrix = (weights.starts, offsets + weights.components, weights.values)
            strides = x_rows.dims[indices]
            return bind_kernel(_mix_blocks, out, x, rows.dims, len(rows.repeats), matrix, strides, gains)
        unrolled = get_unrolled_length(np.diff(rows.agent_starts) // weights.values.shape[1])
        matrix = (weights.starts, offsets, weights.values)
        return bind_kernel(_mix_scalars, out, x, rows.agent_starts, matrix, gains, unrolled)

    def bind_open_links(self, links: Ints) -> Callable[[int], Bools] | None:
        """With outages, return a function that repairs A for a round and returns the open `links`."""
        outages, rows = self._context.outages, self._context.rows
        if outages is None:
            return None
        entry_links = np.column_stack([self._row_agents, self._weights.agents])
        find_open_entries = outages.bind_schedule(entry_links, rows)
        find_open_links, repair_weights = outages.bind_schedule(links, rows), self._bind_repair()

        def apply_outages(round_index: int) -> Bools:
            self._is_open[:] = find_open_entries(round_index)
            repair_weights()
            return find_open_links(round_index)

        return apply_outages

    def _bind_repair(self) -> Callable[[], None]:
        designed, alive = self._context.routing.weights, self._context.alive
        entries = (designed.starts, designed.agents, self._row_agents, designed.values)
        return bind_kernel(_repair_weights, self._weights.values, *entries, self._is_open, alive)


@kernel
def _repair_weights(
    values: Floats, starts: Ints, agents: Ints, owners: Ints, designed: Floats, is_open: Bools, alive: Bools
) -> None:
    """Move each unreachable neighbour's weight to the diagonal, which keeps A symmetric and stochastic."""
    for row in range(len(starts) - 1):
        entries = range(starts[row], starts[row + 1])
        for diagonal in entries:
            if agents[diagonal] != owners[diagonal]:
                continue
            self_weights = values[diagonal]
            self_weights[:] = designed[diagonal]
            for e in entries:
                if e != diagonal:
                    weight, is_alive, used, opened = designed[e], alive[agents[e]], values[e], is_open[e]
                    for repeat in range(len(self_weights)):
                        used[repeat] = weight * (is_alive & opened[repeat])
                        self_weights[repeat] += weight - used[repeat]


@inlined
def _get_term(entries: Entries, e: int, shift: int, gain: float, padding: Term) -> Term:
    offsets, values, column, last = entries
    if e >= last:
        return padding
    return gain * values[np.uint64(e), np.uint64(column)], np.uint64(offsets[np.uint64(e)] + shift)


@inlined
def _add_terms(out: Floats, count: int, old_term: Term, x: Floats, terms: tuple[Term, ...]) -> None:
    """Add four terms in one pass: the loop is bound by loads and stores of `out`."""
    (old_gain, at), ((a, p), (b, q), (c, r), (d, s)) = old_term, terms
    for j in range(np.uint64(count)):
        added = (a * x[p + j] + b * x[q + j]) + (c * x[r + j] + d * x[s + j])
        out[at + j] = old_gain * out[at + j] + added


@inlined
def _mix_tile(
    out: Floats, x: Floats, span: tuple[int, int, int], first: int, entries: Entries, gains: Gains
) -> None:
    begin, shift, count = span
    (old_gain, self_gain, gain), at = gains, np.uint64(begin + shift)
    padding = 0.0, at  # pads the last pass, with a vector that is read anyway
    old_term, one = (old_gain, at), (self_gain, at)
    for e in range(first, entries[3] + 1, 4):
        two = _get_term(entries, e, shift, gain, padding)
        three = _get_term(entries, e + 1, shift, gain, padding)
        four = _get_term(entries, e + 2, shift, gain, padding)
        _add_terms(out, count, old_term, x, (one, two, three, four))
        old_term, one = (1.0, at), _get_term(entries, e + 3, shift, gain, padding)


@kernel
def _mix_scalars(
    out: Floats, x: Floats, agent_starts: Ints, matrix: Matrix, gains: Gains, unrolled: UnrolledLength
) -> None:
    starts, offsets, values = matrix
    columns = values.shape[1]
    for agent in range(len(starts) - 1):
        begin, first, last = agent_starts[agent], starts[agent], starts[agent + 1]
        length = len(unrolled) or (agent_starts[agent + 1] - begin) // columns
        for column in range(columns):
            entries = offsets, values, column, last
            for tile_start in range(0, length, _TILE):
                count = len(unrolled) or min(_TILE, length - tile_start)
                _mix_tile(out, x, (begin, column * length + tile_start, count), first, entries, gains)


@kernel
def _mix_blocks(
    out: Floats, x: Floats, dims: Ints, repeats: int, matrix: Matrix, strides: Ints, gains: Gains
) -> None:
    starts, offsets, values = matrix
    old_gain, self_gain, gain = gains
    position = first = 0
    for dim in dims:
        for repeat in range(repeats):
            for component in range(first, first + dim):
                total = 0.0
                for e in range(np.uint64(starts[component]), np.uint64(starts[component + 1])):
                    total += values[e] * x[np.uint64(offsets[e] + repeat * strides[e])]
                out[position] = old_gain * out[position] + self_gain * x[position] + gain * total
                position += 1
        first += dim
