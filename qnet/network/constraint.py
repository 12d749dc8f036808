"""The subspace constraint on the estimates: its basis U and the combination matrix A that enforces it."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from qnet.core.arrays import Floats, Ints

if TYPE_CHECKING:
    from scipy.sparse import csr_array


@dataclass(frozen=True)
class Constraint:
    """For N agents and rank P, U is N × P and A is N × N; they represent U ⊗ I and A ⊗ I.

    If `blocks` is true they are M × P and M × M, where M is the sum of the agents' dimensions.
    """

    basis: Floats | csr_array  # U, with orthonormal columns
    weights: csr_array  # A, with sorted indices
    blocks: bool
    rho: float  # the spectral radius ρ(A − UUᵀ)
    symmetric: bool
    consensus: bool  # whether Range(U) is the subspace in which all agents are equal
    # Rows (stage, origin, from, to): origin's message crosses the link from → to. Stage 0 is every
    # link in use, with origin = from; stage s relays the messages received in stage s − 1.
    routes: Ints
    # False on graphs too large to decompose: `rho` is then an estimate, from below if A is symmetric.
    rho_exact: bool = True
