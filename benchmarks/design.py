"""Measures the sparse design of the combination matrix A: its time, and its spectral gap against the SDP."""

import os
import time
from collections.abc import Iterator
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.harness import Measurement
from qnet.network.admissible import AdmissibleSpace
from qnet.network.bases import compute_smooth_basis
from qnet.network.generators import Geometric
from qnet.network.routes import compute_reachability
from qnet.network.solvers import run_bundle_method, solve_sdp
from qnet.network.spectrum import compute_spectrum
from qnet.network.subspace import Smooth

SUBSPACE_RANK = 3


def compare_gap_with_sdp(agent_count: int) -> Measurement:
    graph = Geometric(agents=agent_count).build()
    with threadpool_limits(1):
        space = AdmissibleSpace(compute_reachability(graph, 1), compute_smooth_basis(graph, SUBSPACE_RANK))
        sparse_gap = run_bundle_method(space)[1].gap
        sdp_matrix = space.build_matrix(solve_sdp(space, iterations=10_000))
        sdp_gap = compute_spectrum(sdp_matrix, space.basis, 1).gap
    workload = f"Mixing time of the sparse design, {agent_count} agents at rank {SUBSPACE_RANK}"
    return Measurement(workload, "1/(1 − ρ)", 1 / sparse_gap, 1 / sdp_gap, "the SDP (SCS)", target_ratio=0.5)


def measure_design_time(agent_count: int) -> Measurement:
    graph = Geometric(agents=agent_count).build()
    with TemporaryDirectory() as empty_cache, patch.dict(os.environ, QNET_CACHE=empty_cache):
        start_time = time.perf_counter()
        constraint = Smooth(rank=SUBSPACE_RANK).constrain(graph, np.ones(agent_count, np.int64))
        seconds = time.perf_counter() - start_time
    gap = 1 - constraint.rho
    workload = f"Design and check A, {agent_count:,} agents at rank {SUBSPACE_RANK} (1 − ρ = {gap:.1e})"
    return Measurement(workload, "s", seconds, 60, "a budget of one minute", target_ratio=1)


def run_benchmark() -> Iterator[Measurement]:
    yield compare_gap_with_sdp(50)
    yield compare_gap_with_sdp(100)
    yield measure_design_time(2000)
