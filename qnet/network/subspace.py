"""The `subspace:` section: the linear constraint on the agents' estimates, and its kinds."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from qnet.core.arrays import Ints
from qnet.core.errors import InputError, format_list, format_suggestion
from qnet.core.kinds import Count, Kind, Settings
from qnet.files.arrays import ArraySource
from qnet.files.by_agent import read_by_agent
from qnet.files.labels import index_labels, normalize_label
from qnet.network.constraint import Constraint
from qnet.network.graph import Graph

Hops = Annotated[Count, Field(le=100)]


class Subspace(Kind):
    family: ClassVar[str] = "subspace"
    builtin: ClassVar[dict[str, str]] = {
        name: f"qnet.network.subspace:{name.title()}" for name in ("consensus", "smooth", "matrix", "coupled")
    }

    @classmethod
    def infer_kind(cls, keys: Mapping[str, Any]) -> str | None:
        kind_by_key = {"rank": "smooth", "basis": "matrix", "blocks": "coupled"}
        return next((kind for key, kind in kind_by_key.items() if key in keys), "consensus")

    def get_dims(self, graph: Graph) -> Ints | None:
        """Return each agent's dimension if the subspace determines it, else None."""
        return None

    def constrain(self, graph: Graph, dims: Ints) -> Constraint:
        """Return the basis U and a valid combination matrix A, where agent k has dimension `dims[k]`.

        >>> from qnet.network.generators import Ring
        >>> round(Consensus().constrain(Ring(agents=4).build(), dims=np.full(4, 2)).rho, 3)
        0.333
        """
        import scipy.linalg  # noqa: F401  (threadpoolctl limits only BLAS libraries that are loaded)
        from threadpoolctl import threadpool_limits

        # The last bits of U, A and ρ must not depend on how many cores the launcher binds to this rank.
        with threadpool_limits(1):
            return self.build(graph, dims)

    def build(self, graph: Graph, dims: Ints) -> Constraint:
        """Implement `constrain` for this kind."""
        raise NotImplementedError

    def check_undirected(self, graph: Graph) -> None:
        if graph.directed:
            cause = "subspace: a directed graph allows only consensus with its default weights"
            raise InputError(f"{cause}; remove the subspace key, or set graph.directed: false")

    def check_equal_dims(self, dims: Ints) -> None:
        if (dims != dims[0]).any():
            raise InputError(
                f"subspace: {self.kind} requires agents of equal dimension, but the dimensions are "
                f"{format_list(np.unique(dims))}; use coupled, or matrix with a row for each component"
            )


class Consensus(Subspace):
    """All agents have the same estimate."""

    kind: str = "consensus"
    weights: Literal["metropolis", "fastest-mixing"] = "metropolis"
    """a_kl = 1/(1 + the larger degree), or the symmetric A that minimises ρ."""

    def build(self, graph: Graph, dims: Ints) -> Constraint:
        from qnet.network.averaging import build_consensus_constraint

        self.check_equal_dims(dims)
        if self.weights == "metropolis":
            return build_consensus_constraint(graph)
        from qnet.network.design import design_constraint

        self.check_undirected(graph)
        return design_constraint(graph, np.full((graph.agents, 1), graph.agents**-0.5), None, hops=1)


class Smooth(Subspace):
    """Each component varies slowly over the graph: U holds the Laplacian's first eigenvectors."""

    kind: str = "smooth"
    rank: Count = 2
    """The number of eigenvectors."""
    hops: Hops = 1
    """The maximum number of links that a message crosses. Above 1, intermediate agents relay it."""

    def build(self, graph: Graph, dims: Ints) -> Constraint:
        from qnet.network.bases import compute_smooth_basis
        from qnet.network.design import design_constraint

        self.check_undirected(graph)
        self.check_equal_dims(dims)
        return design_constraint(graph, compute_smooth_basis(graph, self.rank), None, self.hops)


class Matrix(Subspace):
    """Any subspace, specified by a basis."""

    kind: str = "matrix"
    basis: ArraySource
    """N × P, meaning U ⊗ I, or M × P with a row for each component. Its columns need only be independent."""
    weights: ArraySource | None = None
    """A, N × N or M × M; row k holds the weights that agent k applies. By default it is designed."""
    hops: Hops = 1
    """The maximum number of links that a message crosses. Above 1, intermediate agents relay it."""

    def build(self, graph: Graph, dims: Ints) -> Constraint:
        from qnet.network.bases import orthonormalise_basis
        from qnet.network.conditions import check_row_count, validate_constraint

        self.check_undirected(graph)
        basis = orthonormalise_basis(read_by_agent(self.basis, "subspace.basis", graph.labels, dims))
        matrices = {"basis": basis}
        if self.weights is not None:
            values = read_by_agent(self.weights, "subspace.weights", graph.labels, dims, square=True)
            matrices["weights"] = np.atleast_2d(values)
        for key, matrix in matrices.items():
            is_non_square = key == "weights" and matrix.shape != (len(matrix),) * 2
            if len(matrix) not in (graph.agents, dims.sum()) or is_non_square:
                raise InputError(
                    f"subspace.{key} is {' × '.join(map(str, matrix.shape))}; it needs a row"
                    f"{' and a column' * (key == 'weights')} for each of the {graph.agents} agents, "
                    f"or for each of their {dims.sum()} components (set by problem.dim or the data)"
                )
        sizes = {len(matrix) for matrix in matrices.values()}
        check_row_count(size := max(sizes))
        if graph.agents in sizes:
            self.check_equal_dims(dims)
        basis, *weights = (np.kron(matrix, np.eye(size // len(matrix))) for matrix in matrices.values())
        block_dims = dims if size > graph.agents else None
        if weights:
            return validate_constraint(graph, basis, weights[0], block_dims, self.hops)
        from qnet.network.design import design_constraint

        return design_constraint(graph, basis, block_dims, self.hops)


class Block(Settings):
    """A named block of the global parameter vector."""

    size: Annotated[Count, Field(le=10**7)] = 1
    """Its number of components."""
    agents: Annotated[list[str], Field(min_length=1)]
    """The labels of the agents that hold it."""


class Coupled(Subspace):
    """Agents hold named blocks of a global vector, and those that share a block agree on it."""

    kind: str = "coupled"
    blocks: Annotated[dict[str, Block], Field(min_length=1)]
    """An agent's vector is the concatenation of its blocks, in this order."""
    hops: Hops = 1
    """The maximum distance in links between agents that combine a block. Above 1, other agents relay."""

    def find_block_agents(self, graph: Graph) -> dict[str, Ints]:
        indices = index_labels(graph.labels)
        block_agents = {}
        for name, block in self.blocks.items():
            if unknown := [label for label in block.agents if normalize_label(label) not in indices]:
                remedy = format_suggestion(unknown[0], indices)
                raise InputError(f"subspace.blocks.{name}: the graph has no agent '{unknown[0]}'; {remedy}")
            block_agents[name] = np.unique([indices[normalize_label(label)] for label in block.agents])
        return block_agents

    def get_dims(self, graph: Graph) -> Ints:
        dims = np.zeros(graph.agents, np.int64)
        for name, agents in self.find_block_agents(graph).items():
            dims[agents] += self.blocks[name].size
        if not dims.all():
            labels = format_list(graph.labels[agent] for agent in np.flatnonzero(dims == 0))
            raise InputError(f"subspace.blocks: no block lists the agent(s) {labels}; add each to a block")
        return dims

    def build(self, graph: Graph, dims: Ints) -> Constraint:
        from qnet.network.averaging import build_coupled_constraint

        self.check_undirected(graph)
        if (dims != (expected_dims := self.get_dims(graph))).any():
            agent = np.argmax(dims != expected_dims)
            raise InputError(
                f"subspace.blocks assigns agent {graph.labels[agent]} {expected_dims[agent]} components, "
                f"but its dimension in the problem is {dims[agent]}; make them equal"
            )
        sizes = {name: block.size for name, block in self.blocks.items()}
        return build_coupled_constraint(graph, self.find_block_agents(graph), sizes, dims, self.hops)
