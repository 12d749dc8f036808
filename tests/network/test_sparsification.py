"""`algorithm.links: sparse` keeps U, and uses only the links that its A needs."""

import numpy as np
import pytest

import qnet
from qnet.core.errors import InputError
from qnet.network.generators import Complete, Geometric, Ring
from qnet.network.sparsification import sparsify_constraint
from qnet.network.subspace import Consensus, Smooth


def compute_cost(constraint):
    size, rank = constraint.basis.shape
    eigenvalues = np.linalg.eigvalsh(np.eye(size) - constraint.weights.toarray())[rank:]
    return len(constraint.routes) * (eigenvalues[-1] / eigenvalues[0]) ** 0.5


@pytest.mark.parametrize("subspace", [Consensus(), Smooth(), Smooth(rank=3, hops=2)], ids=repr)
def test_pruned_matrix_is_valid_and_mixes_with_fewer_messages(subspace):
    graph, dims = Geometric(agents=20).build(), np.full(20, 2)
    full = subspace.constrain(graph, dims)
    sparse = sparsify_constraint(graph, full, dims)
    assert np.abs(sparse.weights @ full.basis - full.basis).max() < 1e-10
    assert compute_cost(sparse) < compute_cost(full) / 1.5
    links = set(map(tuple, graph.links.tolist()))
    assert {(sender, receiver) for _, _, sender, receiver in sparse.routes.tolist()} <= links
    delivered = {(receiver, origin) for _, origin, _, receiver in sparse.routes.tolist()}
    assert {
        (k, origin) for k, origin in zip(*sparse.weights.nonzero(), strict=True) if k != origin
    } <= delivered


def test_ring_keeps_all_its_links():
    graph, dims = Ring(agents=8).build(), np.ones(8, int)
    assert len(sparsify_constraint(graph, Consensus().constrain(graph, dims), dims).routes) == 16


def test_large_matrix_is_refused():
    graph, dims = Complete(agents=100).build(), np.ones(100, int)
    with pytest.raises(InputError, match="5,050 distinct entries"):
        sparsify_constraint(graph, Consensus().constrain(graph, dims), dims)


def test_set_up_and_rounds_use_only_the_kept_links(tmp_path):
    config = {
        "graph": {"kind": "geometric", "agents": 20},
        "problem": {"kind": "logistic", "data": "logistic-toy", "ridge": 0.1},
        "algorithm": {"links": "sparse"},
    }
    result = qnet.run(config, tmp_path / "out")
    summary = result.summary()
    assert summary["converged"] and summary["setup_bytes"] > 0
    assert np.count_nonzero(result.link_traffic[0]) < len(result.link_traffic[0]) / 2
