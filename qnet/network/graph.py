"""The communication graph and the limits on its size."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from qnet.core.arrays import Floats, Ints
from qnet.core.errors import InputError

if TYPE_CHECKING:
    from scipy.sparse import csr_array

MAX_AGENTS = 2_000_000
MAX_EDGES = 25_000_000


@dataclass(frozen=True)
class Graph:
    """Agents 0 … N − 1 and their links: connected, with no self-loops and no duplicate links."""

    labels: list[str]
    links: Ints  # (from, to) pairs, sorted; an undirected edge appears in both directions
    link_weights: Floats  # each link's weight in the Laplacian
    directed: bool = False
    positions: Floats | None = None  # N × 2, for plotting

    @property
    def agents(self) -> int:
        return len(self.labels)

    def build_adjacency(self) -> csr_array:
        """Return the matrix whose entry [from, to] is that link's weight."""
        from scipy.sparse import csr_array

        return csr_array((self.link_weights, tuple(self.links.T.astype(np.int32))), shape=(self.agents,) * 2)

    def find_star_centre(self) -> int | None:
        """Return the centre's index if the graph is a star, else None. The centre of two agents is 0."""
        if self.agents < 2 or len(self.links) != 2 * (self.agents - 1):
            return None
        centre = int(np.bincount(self.links[:, 0]).argmax())
        return centre if (self.links == centre).any(axis=1).all() else None


def check_agent_count(count: int, source: str) -> None:
    if not 0 < count <= MAX_AGENTS:
        raise InputError(f"{source} has {count:,} agents; a graph needs 1 to {MAX_AGENTS:,}")


def check_edge_count(count: float) -> None:
    """Reject an oversized graph before its edges are allocated. `count` may be an estimate."""
    if count > MAX_EDGES:
        raise InputError(f"graph: {count:,.0f} edges exceed the limit of {MAX_EDGES:,}; use a sparser graph")
