"""The layout of the vectors of several agents and repeats in one flat array."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from qnet.core.arrays import Array, Floats, Ints, Keys, compute_offsets
from qnet.core.randomness import derive_keys


@dataclass(frozen=True)
class Rows:
    """One row for each agent and repeat, agent by agent. Agents may differ in dimension.

    Row r belongs to ``agents[r // len(repeats)]`` and is ``flat[starts[r]:starts[r + 1]]``.
    `agents` and `repeats` hold global numbers, so keys do not depend on which rank hosts a row.
    """

    agents: Ints
    repeats: Ints
    dims: Ints
    seed: int = 0
    dtype: str = "float64"
    stream: int = 0  # the channel's index, which makes each channel's draws independent

    @classmethod
    def for_vector(cls, dim: int, dtype: str, *, agent: int = 0, seed: int = 0, stream: int = 0) -> Rows:
        """One vector: an agent's first repeat."""
        return cls(np.array([agent]), np.array([0]), np.array([dim]), seed, dtype, stream)

    def __len__(self) -> int:
        return len(self.agents) * len(self.repeats)

    @cached_property
    def starts(self) -> Ints:
        return compute_offsets(self.expand_to_rows(self.dims))

    @cached_property
    def agent_starts(self) -> Ints:
        """The offset of each agent's rows in the flat array, followed by the array's size."""
        return compute_offsets(self.dims * len(self.repeats))

    @property
    def size(self) -> int:
        return int(self.agent_starts[-1])

    @property
    def integer_dtype(self) -> str:
        """As wide as the floats, to keep large models small."""
        return self.dtype.replace("float", "int")

    def get_agent(self, row: int) -> int:
        return int(self.agents[row // len(self.repeats)])

    def expand_to_rows(self, per_agent: Array) -> Array:
        """One value for each agent, repeated for each of its rows."""
        return np.repeat(per_agent, len(self.repeats))

    def derive_keys(self, purpose: str) -> Keys:
        """Each row's key for one use of randomness. Kernels `fold_key` the iteration into it."""
        return derive_keys(self.seed, purpose, self.stream, self.agents[:, None], self.repeats[None, :])

    def allocate_zeros(self) -> Floats:
        return np.zeros(self.size, self.dtype)

    def view_3d(self, flat: Array) -> Array:
        """A view as agents × repeats × dim, for agents that share a dimension."""
        return flat.reshape(len(self.agents), len(self.repeats), int(self.dims.max(initial=0)))

    def find_indices(self, agents: Ints) -> Ints:
        """The index of each of these agents in `self.agents`."""
        order = np.argsort(self.agents)
        return order[np.searchsorted(self.agents, agents, sorter=order)]

    def get_row_indices(self, agent_indices: Ints) -> Ints:
        """The rows of the agents at `agent_indices`, as agents × repeats."""
        return agent_indices[:, None] * len(self.repeats) + np.arange(len(self.repeats))

    def select_agents(self, agents: slice | Ints) -> Rows:
        """The layout of the agents at these indices."""
        return replace(self, agents=self.agents[agents], dims=self.dims[agents])

    def with_dims(self, dims: Ints | int) -> Rows:
        """The same rows with other lengths."""
        return replace(self, dims=np.full(len(self.agents), dims, np.int64))
