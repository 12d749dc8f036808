"""Designs a symmetric combination matrix A for any subspace, or reports why none exists."""

import numpy as np
from scipy.sparse import csr_array

from qnet.core.arrays import Floats, Ints
from qnet.core.errors import InputError, format_list
from qnet.network.admissible import RANK_TOLERANCE, AdmissibleSpace
from qnet.network.conditions import MIN_GAP, check_row_count, validate_constraint
from qnet.network.constraint import Constraint
from qnet.network.design_cache import load_or_design
from qnet.network.graph import Graph
from qnet.network.routes import compute_reachability, compute_row_agents
from qnet.network.solvers import run_bundle_method, solve_sdp
from qnet.network.spectrum import Spectrum, compute_span, compute_spectrum

MAX_SDP_ROWS = 100
MAX_DESIGN_SIZE = 3_000_000  # entries of A times the rank
_MIN_SDP_GAP = 0.02  # below this the SDP solver stops far from the optimum
_MIN_DESIGNED_GAP = 10 * MIN_GAP
_MIN_EIGENVALUE = -0.98  # an eigenvalue of A nearer −1 adds under 1% to the gap, and amplifies noise


def design_constraint(graph: Graph, basis: Floats, block_dims: Ints | None, hops: int) -> Constraint:
    """Design A for U = `basis`, or load it from the cache. Arguments are as in `validate_constraint`."""
    check_row_count(len(basis))
    row_agents = compute_row_agents(graph, block_dims)
    pattern = _build_pattern(graph, row_agents, hops)
    projector = basis @ basis.T * pattern.toarray()
    if np.abs(projector @ basis - basis).max() < 1e-13:  # UUᵀ itself fits the sparsity pattern
        return validate_constraint(graph, basis, projector, block_dims, hops)
    return load_or_design(
        pattern,
        basis,
        lambda: _design_weights(graph, pattern, basis, row_agents, hops),
        lambda weights: validate_constraint(graph, basis, weights, block_dims, hops),
    )


def _design_weights(graph: Graph, pattern: csr_array, basis: Floats, row_agents: Ints, hops: int) -> Floats:
    if pattern.nnz * basis.shape[1] > MAX_DESIGN_SIZE:
        raise InputError(
            f"subspace: A has {pattern.nnz:,} entries to design at rank {basis.shape[1]}, and their product "
            f"exceeds the limit of {MAX_DESIGN_SIZE:,}; use fewer hops, a sparser graph or a lower rank"
        )
    if len(rows := _find_infeasible_rows(pattern, basis)):
        cause = "no valid A exists: too few linearly independent neighbours are reachable from"
    else:
        space = AdmissibleSpace(pattern, basis)
        entries, spectrum = maximise_gap(space)
        if (weights := build_weights(space, entries, spectrum)) is not None:
            return weights
        rows = _find_bottleneck_rows(pattern, spectrum)
        cause = "no symmetric A with ρ(A − UUᵀ) < 1 was found: the graph is too sparse, especially around"
    for suggested_hops in range(hops + 1, hops + 9):
        if not len(_find_infeasible_rows(_build_pattern(graph, row_agents, suggested_hops), basis)):
            break
    labels = [graph.labels[agent] for agent in dict.fromkeys(row_agents[rows])]
    raise InputError(
        f"subspace: with hops: {hops}, {cause} agent{'s' * (len(labels) > 1)} {format_list(labels, 20)}; "
        f"set subspace.hops to {suggested_hops} or more so that neighbours relay messages, "
        "add links there, or lower the rank"
    )


def build_weights(space: AdmissibleSpace, entries: Floats, spectrum: Spectrum) -> Floats | None:
    """Return the A = I − cL with the least ρ, or None if L has no gap."""
    if not spectrum.gap > _MIN_DESIGNED_GAP:
        return None
    scale = min(2 / (spectrum.low[0] + spectrum.high[0]), (1 - _MIN_EIGENVALUE) / spectrum.high[0])
    return np.eye(len(space.basis)) - scale * space.build_matrix(entries).toarray()


def maximise_gap(space: AdmissibleSpace, sdp_iterations: int = 2500) -> tuple[Floats, Spectrum]:
    """Return the entries and spectrum of the best L from the solvers that suit its size."""
    if len(space.basis) > MAX_SDP_ROWS:
        return run_bundle_method(space)
    entries = solve_sdp(space, sdp_iterations)
    spectrum = compute_spectrum(space.build_matrix(entries), space.basis, MAX_SDP_ROWS)
    if spectrum.gap > _MIN_SDP_GAP:
        return entries, spectrum
    return max((entries, spectrum), run_bundle_method(space), key=lambda candidate: candidate[1].gap)


def _build_pattern(graph: Graph, row_agents: Ints, hops: int) -> csr_array:
    """Return the sparsity pattern of A: true where an entry may be nonzero."""
    return compute_reachability(graph, hops)[row_agents][:, row_agents]


def _find_infeasible_rows(pattern: csr_array, basis: Floats) -> Ints:
    """Find rows of U that are independent of the other reachable rows: AU = U forces a_kk = 1, so ρ ≥ 1.

    Rows of norm 1 are exempt, since the subspace leaves those components unconstrained.
    """
    rows = []
    for row in np.flatnonzero(np.square(basis).sum(axis=1) < 1 - 1e-12):
        reachable = pattern.indices[pattern.indptr[row] : pattern.indptr[row + 1]]
        if np.square(compute_span(basis[reachable], RANK_TOLERANCE)[reachable == row]).sum() > 1 - 1e-12:
            rows.append(row)
    return np.array(rows, np.int64)


def _find_bottleneck_rows(pattern: csr_array, spectrum: Spectrum) -> Ints:
    """Find the rows with the largest weight in the non-mixing eigenvectors, relative to their degree."""
    non_mixing = spectrum.low <= _MIN_DESIGNED_GAP * max(spectrum.high[0], 1)
    scores = np.square(spectrum.low_vectors[:, non_mixing]).sum(axis=1) / np.diff(pattern.indptr)
    return np.argsort(-scores, kind="stable")[: np.count_nonzero(scores > 0.75 * scores.max())]
