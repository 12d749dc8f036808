"""Subspace kinds, the design and validation of A, relay routes and the design cache."""

import subprocess
import sys
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
from scipy.sparse import csr_array, save_npz

from qnet.core.errors import InputError
from qnet.network import averaging, design, spectrum
from qnet.network.subspace import Subspace
from qnet.network.topology import Topology

REFERENCE = Path(__file__).parents[2] / "topologies" / "reference"
REFERENCE_GRAPH = {"file": str(REFERENCE / "graph.edgelist")}
PATH = {"kind": "path", "agents": 3}
PATH_WEIGHTS = np.array([[2, 1, 0], [1, 1, 1], [0, 1, 2]]) / 3


def build_constraint(graph, dims=None, **keys):
    """Build the constraint, and verify its invariants and routes with dense reference computations."""
    graph, subspace = Topology.model_validate(graph).build(), Subspace.model_validate(keys)
    dims = subspace.get_dims(graph) if dims is None else np.array(dims)
    dims = np.full(graph.agents, 2) if dims is None else dims
    constraint = subspace.constrain(graph, dims)
    u, a = csr_array(constraint.basis).toarray(), constraint.weights.toarray()
    assert np.abs(u.T @ u - np.eye(u.shape[1])).max() < 1e-12
    assert np.abs(u.T @ a - u.T).max() < 1e-12
    assert graph.directed or np.abs(a @ u - u).max() < 1e-12
    assert constraint.symmetric == np.allclose(a, a.T)
    assert constraint.rho < 1
    if constraint.rho_exact:
        assert constraint.rho == pytest.approx(np.abs(np.linalg.eigvals(a - u @ u.T)).max())
    row_agents = np.repeat(np.arange(graph.agents), dims if constraint.blocks else 1)
    required = {(origin, agent) for agent, origin in row_agents[np.argwhere(a)].tolist() if agent != origin}
    check_routes(constraint.routes.tolist(), graph.links.tolist(), required, keys.get("hops", 1))
    return constraint


def check_routes(routes, links, required, hops):
    assert [route for route in routes if route[0] == 0] == [[0, a, a, b] for a, b in links]
    network = nx.DiGraph(links)
    distance = dict(nx.all_pairs_shortest_path_length(network, hops))
    arrival_stages = {(origin, receiver): stage for stage, origin, _, receiver in routes}
    assert len(arrival_stages) == len(routes)
    assert required <= set(arrival_stages)
    relays = {(origin, sender) for _, origin, sender, _ in routes}
    for stage, origin, sender, receiver in routes:
        assert network.has_edge(sender, receiver) and distance[origin][receiver] == stage + 1
        assert stage == 0 or arrival_stages[origin, sender] == stage - 1
        assert stage == 0 or (origin, receiver) in required or (origin, receiver) in relays


def test_metropolis_weights_match_formula():
    constraint = build_constraint(PATH)
    assert np.allclose(constraint.weights.toarray(), PATH_WEIGHTS)
    assert constraint.consensus and not constraint.blocks
    assert build_constraint({"kind": "complete", "agents": 1}).weights.toarray().tolist() == [[1]]


def test_directed_graph_has_uniform_column_stochastic_weights():
    graph = {"edges": [[0, 1], [1, 2], [2, 0], [0, 2]], "directed": True}
    assert np.allclose(build_constraint(graph).weights.toarray() * 6, [[2, 0, 3], [2, 3, 0], [2, 3, 3]])


def test_fastest_mixing_matches_known_optimum_on_path():
    constraint = build_constraint({"kind": "path", "agents": 8}, weights="fastest-mixing")
    assert constraint.consensus and constraint.rho == pytest.approx(np.cos(np.pi / 8), abs=1e-5)


@pytest.mark.parametrize("kind", ["ring", "torus", "geometric", "random-regular", "complete"])
def test_estimated_rho_is_close_lower_bound_and_marked_inexact(kind, monkeypatch):
    exact = build_constraint({"kind": kind, "agents": 100})
    monkeypatch.setattr(averaging, "MAX_EXACT_AGENTS", 10)
    estimate = build_constraint({"kind": kind, "agents": 100})
    assert exact.rho_exact and not estimate.rho_exact
    assert estimate.rho <= exact.rho + 1e-12
    assert 1 - estimate.rho < 1.5 * (1 - exact.rho)


def test_design_matches_reference_rho_and_subspace():
    supplied = build_constraint(
        REFERENCE_GRAPH, basis=REFERENCE / "basis.csv", weights=REFERENCE / "weights.csv"
    )
    designed = build_constraint(REFERENCE_GRAPH, kind="smooth", rank=2)
    assert round(supplied.rho, 4) == round(designed.rho, 4) == 0.9219
    assert np.allclose(supplied.basis @ supplied.basis.T, designed.basis @ designed.basis.T)
    assert not designed.consensus


@pytest.mark.parametrize("dense_rows", [500, 10], ids=["dense eigenpairs", "Lanczos"])
def test_bundle_method_reaches_half_of_sdp_gap(dense_rows, monkeypatch, tmp_path):
    graph = {"kind": "small-world", "agents": 44, "degree": 4, "rewiring": 0.3}
    sdp_constraint = build_constraint(graph, rank=3, hops=2)
    monkeypatch.setenv("QNET_CACHE", str(tmp_path / "empty-cache"))
    monkeypatch.setattr(design, "MAX_SDP_ROWS", 0)
    monkeypatch.setattr(spectrum, "_MAX_DENSE_ROWS", dense_rows)
    monkeypatch.setattr(spectrum, "_MAX_SPARSE_DENSITY", 1)
    assert 1 - build_constraint(graph, rank=3, hops=2).rho > (1 - sdp_constraint.rho) / 2


@pytest.mark.parametrize("agents", [12, 50])
def test_default_geometric_graph_supports_rank_two(agents):
    assert build_constraint({"kind": "geometric", "agents": agents}, rank=2).rho < 0.95


@pytest.mark.parametrize("hops", [2, 3])
def test_multiple_hops_make_sparse_graph_feasible(hops):
    assert build_constraint({"kind": "path", "agents": 9}, rank=2, hops=hops).routes[:, 0].max() == hops - 1


def test_block_basis_supports_unequal_dimensions():
    basis = np.random.default_rng(0).standard_normal((11, 2))
    constraint = build_constraint({"kind": "ring", "agents": 4}, dims=[2, 3, 4, 2], basis=basis)
    assert constraint.blocks and not constraint.consensus
    assert np.allclose(constraint.basis @ (constraint.basis.T @ basis), basis)


def test_scalar_basis_is_expanded_for_block_weights():
    constraint = build_constraint(PATH, basis=[1, 1, 1], weights=np.kron(PATH_WEIGHTS, np.eye(2)))
    assert constraint.blocks and constraint.consensus and constraint.basis.shape == (6, 2)


def test_supplied_weights_may_be_asymmetric():
    weights = (np.eye(3) + np.roll(np.eye(3), 1, axis=1)) / 2
    constraint = build_constraint({"kind": "ring", "agents": 3}, basis=[1, 1, 1], weights=weights)
    assert constraint.rho == pytest.approx(0.5)


def test_coupled_weights_average_shared_blocks():
    blocks = {"a": {"size": 2, "agents": [0, 1]}, "b": {"agents": [2, 1]}, "local": {"agents": [2]}}
    constraint = build_constraint(PATH, blocks=blocks)
    assert (constraint.weights @ np.array([1, 2, 3, 4, 5, 7, 9])).tolist() == [2, 3, 2, 3, 6, 6, 9]
    relayed = build_constraint(PATH, blocks={"a": {"agents": [0, 2]}, "b": {"agents": [1]}}, hops=2)
    assert relayed.routes[4:].tolist() == [[1, 0, 1, 2], [1, 2, 1, 0]]


@pytest.mark.parametrize(
    ("graph", "keys", "message"),
    [
        ({"kind": "ring", "agents": 12}, {"rank": 2}, "rank 2 splits an eigenspace.*ranks 1 and 3 do not"),
        (
            {"kind": "path", "agents": 6},
            {"rank": 2},
            "no valid A exists.*agents 0, 5; set subspace.hops to 2",
        ),
        ({"kind": "grid", "agents": 15}, {"rank": 2}, "no symmetric A.*hops to 2"),
        ({"kind": "ring", "agents": 6000}, {"rank": 3}, "exceeds the limit"),
        ({"kind": "ring", "agents": 4, "directed": True}, {"rank": 1}, "directed graph allows only"),
        (PATH, {"rank": 4}, "only 3 agents"),
        (PATH, {"dims": [1, 2, 1]}, "equal dimension"),
        (PATH, {"basis": [1, 1]}, "each of the 3 agents, or for each of their 6 components"),
        (PATH, {"basis": [[1, 2], [1, 2], [1, 2]]}, "span only 1"),
        (PATH, {"basis": [1, 1, 1], "weights": np.full((3, 3), 1 / 3)}, "0 and 2 are not linked"),
        (PATH, {"basis": [1, 2, 3], "weights": PATH_WEIGHTS}, "AU = U fails"),
        (PATH, {"basis": [1, 1, 1], "weights": PATH_WEIGHTS.round(5)}, "full precision"),
        (PATH, {"basis": [1, 1, 1], "weights": [[0, 1, 0], [0, 1, 0], [0, 1, 0]]}, "UᵀA = Uᵀ fails"),
        (PATH, {"basis": [1, 1, 1], "weights": np.eye(3)}, "must be below 1"),
        (PATH, {"blocks": {"a": {"agents": [0, 2]}, "b": {"agents": [1]}}}, r"blocks\.a: .*\{0\}, \{2\}"),
        (PATH, {"blocks": {"a": {"agents": [0, 1]}}}, r"no block lists the agent\(s\) 2"),
        (PATH, {"blocks": {"a": {"agents": [0, 7]}}}, "no agent '7'"),
    ],
)
def test_invalid_subspace_error_names_cause(graph, keys, message):
    with pytest.raises(InputError, match=message):
        build_constraint(graph, **keys)


def test_design_is_cached_and_invalid_cache_is_ignored(design_cache, monkeypatch):
    def design_weights():
        return build_constraint({"kind": "geometric", "agents": 12}, rank=2).weights.toarray().tolist()

    expected = design_weights()
    [cache_file] = design_cache.rglob("*.npz")
    with monkeypatch.context() as patch:
        patch.delattr(design, "maximise_gap")
        assert design_weights() == expected
    cache_file.write_bytes(cache_file.read_bytes()[:100])
    assert design_weights() == expected
    save_npz(cache_file, csr_array(np.eye(12)))
    assert design_weights() == expected
    monkeypatch.setenv("QNET_CACHE", str(cache_file))
    assert design_weights() == expected


def test_slow_libraries_are_imported_lazily():
    script = """
import sys, numpy
import qnet.network.generators
from qnet.network.placement import assign_ranks
from qnet.network.subspace import Matrix
from qnet.network.topology import File
assert "scipy" not in sys.modules
graph = File(file="graph.edgelist").build()
Matrix(basis="basis.csv", weights="weights.csv").constrain(graph, numpy.full(50, 5))
assign_ranks(graph, 1)
assert not {"pandas", "cvxpy", "networkx", "pymetis"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], cwd=REFERENCE, check=True, timeout=60)
