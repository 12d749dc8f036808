"""Deterministic and random graph generators. Agents are labelled 0 … N − 1."""

from math import isqrt, log, pi, sqrt
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import Field, model_validator

from qnet.core.arrays import Floats, Ints
from qnet.core.kinds import Count, Fraction, NonNegative, NonNegativeInt, Positive
from qnet.network.assembly import RawGraph, check_connected, describe_components, simplify_graph
from qnet.network.graph import MAX_AGENTS, Graph, check_edge_count
from qnet.network.topology import Topology


class GeneratedTopology(Topology):
    agents: Annotated[Count, Field(le=MAX_AGENTS)]
    """The number of agents."""

    def build_from_edges(self, edges: Ints, positions: Floats | None = None, directed: bool = False) -> Graph:
        labels = [str(agent) for agent in range(self.agents)]
        return simplify_graph(RawGraph(labels, edges.reshape(-1, 2), None, directed, positions))

    @property
    def circle_layout(self) -> Floats:
        angles = 2 * pi * np.arange(self.agents) / self.agents
        return np.column_stack([np.cos(angles), np.sin(angles)])

    def build_circulant(self, offsets: Ints, directed: bool = False) -> Graph:
        """Link each agent k to k + offset modulo N, for each of `offsets`."""
        check_edge_count(self.agents * len(offsets))
        tails = np.repeat(np.arange(self.agents), len(offsets))
        heads = (tails + np.tile(offsets, self.agents)) % self.agents
        return self.build_from_edges(np.column_stack([tails, heads]), self.circle_layout, directed)


class Ring(GeneratedTopology):
    """Agent k is linked to k + 1, and the last to the first."""

    kind: str = "ring"
    directed: bool = False
    """Whether messages are sent only from k to k + 1."""

    def build(self) -> Graph:
        return self.build_circulant(np.array([1]), self.directed)


class Exponential(GeneratedTopology):
    """Agent k is linked to k + 1, k + 2, k + 4, … modulo N."""

    kind: str = "exponential"
    directed: bool = False
    """Whether messages are sent only from k to k + 1, k + 2 and so on."""

    def build(self) -> Graph:
        return self.build_circulant(2 ** np.arange((self.agents - 1).bit_length()), self.directed)


class Complete(GeneratedTopology):
    """Every agent is linked to every other."""

    kind: str = "complete"

    def build(self) -> Graph:
        return self.build_circulant(np.arange(1, self.agents // 2 + 1))


class Star(GeneratedTopology):
    """Agent 0 is linked to every other."""

    kind: str = "star"

    def build(self) -> Graph:
        leaves = np.arange(1, self.agents)
        positions = self.circle_layout * (np.arange(self.agents) > 0)[:, None]
        return self.build_from_edges(np.column_stack([0 * leaves, leaves]), positions)


class Path(GeneratedTopology):
    """Agent k is linked to k + 1."""

    kind: str = "path"

    def build(self) -> Graph:
        tails = np.arange(self.agents - 1)
        return self.build_from_edges(np.column_stack([tails, tails + 1]), self.circle_layout)


class Grid(GeneratedTopology):
    """A rectangle, numbered row by row; each agent is linked to its four adjacent agents."""

    periodic: ClassVar[bool] = False

    kind: str = "grid"
    rows: Count | None = None
    """The number of rows. By default, the largest divisor of `agents` up to its square root."""

    @property
    def row_count(self) -> int:
        return self.rows or max(rows for rows in range(1, isqrt(self.agents) + 1) if self.agents % rows == 0)

    @model_validator(mode="after")
    def _check_shape(self) -> Self:
        if self.agents % self.row_count:
            raise ValueError(f"agents={self.agents} is not divisible by rows={self.rows}; change either")
        if self.rows is None and self.agents > 3 and self.row_count == 1:
            raise ValueError(f"agents={self.agents} is prime, so the grid has only one row; change 'agents'")
        return self

    def build(self) -> Graph:
        cells = np.arange(self.agents).reshape(self.row_count, -1)
        horizontal, vertical = (np.stack([cells, np.roll(cells, -1, axis)], axis=-1) for axis in (1, 0))
        if not self.periodic:
            horizontal, vertical = horizontal[:, :-1], vertical[:-1]
        row, column = np.divmod(cells.ravel(), cells.shape[1])
        edges = np.concatenate([horizontal.ravel(), vertical.ravel()])
        return self.build_from_edges(edges, np.column_stack([column, -row]) * 1.0)


class Torus(Grid):
    """A grid whose opposite sides are linked."""

    periodic: ClassVar[bool] = True

    kind: str = "torus"


class Hypercube(GeneratedTopology):
    """Agents are linked if their indices differ in one bit."""

    kind: str = "hypercube"

    @model_validator(mode="after")
    def _check_power_of_two(self) -> Self:
        if self.agents.bit_count() != 1:
            upper = 1 << self.agents.bit_length()
            raise ValueError(f"agents={self.agents} is not a power of two; use {upper // 2} or {upper}")
        return self

    def build(self) -> Graph:
        vertices = np.arange(self.agents)[:, None]
        neighbours = vertices ^ (1 << np.arange(self.agents.bit_length() - 1))
        return self.build_from_edges(np.stack(np.broadcast_arrays(vertices, neighbours), axis=-1))


class RandomTopology(GeneratedTopology):
    """A random graph, resampled until it is connected."""

    density_key: ClassVar[str] = "degree"  # the key to increase if no sample is connected

    seed: NonNegativeInt = 0
    """The graph's random seed. It is independent of run.seed, so that all repeats use the same graph."""

    def sample_graph(self, rng: np.random.Generator) -> Graph:
        raise NotImplementedError

    def build(self) -> Graph:
        rng = np.random.default_rng(self.seed)
        for _ in range(min(100, 1 + 200_000 // self.agents)):
            graph = self.sample_graph(rng)
            if describe_components(graph.build_adjacency(), graph.labels) is None:
                return graph
        return check_connected(graph, "graph", f"increase graph.{self.density_key}")

    def sample_networkx(self, name: str, rng: np.random.Generator, edge_count: float, **keys: Any) -> Graph:
        """Call NetworkX's generator `name`, which is expected to produce about `edge_count` edges."""
        import networkx as nx

        check_edge_count(edge_count)
        graph = getattr(nx, name)(n=self.agents, seed=int(rng.integers(2**63)), **keys)
        return self.build_from_edges(np.array(list(graph.edges), np.int64), directed=graph.is_directed())


class Geometric(RandomTopology):
    """Agents at uniformly random positions in the unit square, linked within a radius."""

    density_key: ClassVar[str] = "radius"

    kind: str = "geometric"
    radius: Positive | None = None
    """The maximum link length. The default suffices for `smooth`: a disc contains min(5.5 ln N, 20) agents
    on average, and even an agent in a corner has min(8, N/2) neighbours."""

    def sample_graph(self, rng: np.random.Generator) -> Graph:
        from qnet.network.geometry import compute_min_radius, find_radius_edges

        points = rng.random((self.agents, 2))
        typical_radius = sqrt(min(5.5 * log(self.agents), 20) / (pi * self.agents))
        radius = self.radius or max(typical_radius, compute_min_radius(points, min(8, self.agents // 2)))
        return self.build_from_edges(find_radius_edges(points, radius), points)


class ErdosRenyi(RandomTopology):
    """Each pair is linked with the same probability."""

    density_key: ClassVar[str] = "probability"

    kind: str = "erdos-renyi"
    probability: Fraction | None = None
    """By default 2 ln(N)/N, twice the threshold of connectivity."""
    directed: bool = False
    """Whether each direction is sampled independently."""

    def sample_graph(self, rng: np.random.Generator) -> Graph:
        p = self.probability or 2 * log(self.agents) / self.agents
        edge_count = p * self.agents**2 / 2
        return self.sample_networkx("fast_gnp_random_graph", rng, edge_count, p=p, directed=self.directed)


class SmallWorld(RandomTopology):
    """Watts and Strogatz: a ring lattice with some links rewired at random."""

    kind: str = "small-world"
    degree: Annotated[Count, Field(multiple_of=2)] = 4
    """Each agent's degree before rewiring; must be even."""
    rewiring: Annotated[NonNegative, Field(le=1)] = 0.1
    """The probability that a link is rewired."""

    def sample_graph(self, rng: np.random.Generator) -> Graph:
        degree = min(self.degree, self.agents)
        edge_count = self.agents * degree / 2
        return self.sample_networkx("watts_strogatz_graph", rng, edge_count, k=degree, p=self.rewiring)


class ScaleFree(RandomTopology):
    """Barabási and Albert: each new agent links to earlier ones in proportion to their degrees."""

    kind: str = "scale-free"
    agents: Annotated[Count, Field(ge=2, le=MAX_AGENTS)]
    """The number of agents."""
    attachments: Count = 2
    """The number of links from each new agent."""

    def sample_graph(self, rng: np.random.Generator) -> Graph:
        link_count = min(self.attachments, self.agents - 1)
        return self.sample_networkx("barabasi_albert_graph", rng, self.agents * link_count, m=link_count)


class RandomRegular(RandomTopology):
    """A random graph in which all agents have the same degree."""

    kind: str = "random-regular"
    degree: Count | None = None
    """Each agent's number of neighbours. By default min(4, N − 1)."""

    @model_validator(mode="after")
    def _check_degree(self) -> Self:
        if self.degree and (self.degree >= self.agents or self.degree * self.agents % 2):
            raise ValueError(f"degree={self.degree} must be below agents={self.agents}, and one must be even")
        return self

    def sample_graph(self, rng: np.random.Generator) -> Graph:
        degree = self.degree or min(4, self.agents - 1)
        return self.sample_networkx("random_regular_graph", rng, self.agents * degree / 2, d=degree)
