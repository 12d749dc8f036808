"""Kernels run without a cache and without the JIT, and a stale cache entry is never loaded."""

import os
import resource
import sys

import numpy as np
import pytest

import qnet
from tests.launching import run_process, run_qnet, write_experiment
from tests.runner.experiments import BASE, CASES

KERNEL_SOURCE = """
from package.helpers import add_offset
from qnet.core.jit import kernel

@kernel
def compute(value):
    return add_offset(value)
"""
HELPER_SOURCE = """
from package.constants import OFFSET
from qnet.core.jit import inlined

@inlined
def add_offset(value):
    return value + OFFSET
"""
PROGRAM = "from package.kernels import compute; print(compute(1), sum(compute.stats.cache_hits.values()))"


@pytest.fixture
def package(tmp_path):
    directory = tmp_path / "package"
    directory.mkdir()
    for name, source in {
        "kernels": KERNEL_SOURCE,
        "helpers": HELPER_SOURCE,
        "constants": "OFFSET = 10",
    }.items():
        (directory / f"{name}.py").write_text(source)
    return directory


def run_kernel(package, preexec_fn=None, **variables):
    """Call the kernel in a new process with extra environment `variables`; return (result, cache hits)."""
    environment = os.environ | {"NUMBA_CACHE_DIR": ""} | variables
    process = run_process(
        [sys.executable, "-B", "-c", PROGRAM], cwd=package.parent, env=environment, preexec_fn=preexec_fn
    )
    assert process.returncode == 0 and not process.stderr, process.stderr
    return tuple(map(int, process.stdout.split()))


def test_changed_dependency_or_truncated_cache_triggers_recompilation(package):
    assert [run_kernel(package), run_kernel(package)] == [(11, False), (11, True)]
    (package / "constants.py").write_text("OFFSET = 20")
    assert run_kernel(package) == (21, False)
    (cache_file,) = package.glob("__pycache__/*.nbc")
    cache_file.write_bytes(cache_file.read_bytes()[:100])
    assert [run_kernel(package), run_kernel(package)] == [(21, False), (21, True)]


def test_kernel_runs_without_writable_cache_directory(package):
    (package / "__pycache__").touch()
    assert run_kernel(package, XDG_CACHE_HOME=str(package / "__pycache__")) == (11, False)


def test_kernel_runs_when_disk_quota_is_exhausted(package):
    assert run_kernel(package, lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))) == (11, False)


def test_interpreted_kernels_match_compiled_kernels(tmp_path):
    dataset = {"kind": "logistic-toy", "rows": 60, "features": 3}
    codes = [
        "terminator",
        "fixed",
        {"kind": "terminator", "base": 256},
        {"kind": "adaptive", "blocks_from": 64},
    ]
    cases = CASES | {
        "sign": {"algorithm.kind": "error-feedback", "quantizer": "sign"},
        "deadzone": {"algorithm.kind": "choco", "quantizer": "deadzone"},
        "sampler": {
            "graph.kind": "star",
            "algorithm": "qlsd-plus",
            "problem": {"kind": "logistic", "data": dataset},
        },
        "softmax": {"problem": {"kind": "softmax", "data": dataset, "batch": 4}},
    }
    cases |= {f"code {index}": {"code": code, "problem.dim": 70} for index, code in enumerate(codes)}
    config = BASE | {"algorithm": {"step": 0.002}, "run": {"iterations": 8}, "cases": cases}
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    path = write_experiment(config, tmp_path / "e.yaml")
    process = run_qnet("run", path, "--out", tmp_path / "out", env=environment)
    assert process.returncode == 0 and not process.stderr, process.stderr
    interpreted = qnet.load(tmp_path / "out")
    for name, expected in qnet.run(config, tmp_path / "compiled").items():
        assert np.array_equal(interpreted[name].link_traffic, expected.link_traffic), name
        assert np.hstack(interpreted[name].estimates) == pytest.approx(
            np.hstack(expected.estimates), abs=1e-12
        )


def test_digest_is_independent_of_the_import_order():
    script = "import {}qnet.codes.adaptive, qnet.core.kernel_cache as cache\n"
    script += "print(cache._compute_source_digest('qnet.codes.adaptive'))"
    alone, after_sibling = (
        run_process([sys.executable, "-c", script.format(first)]).stdout
        for first in ("", "qnet.codes.bitstream, ")
    )
    assert alone == after_sibling != ""
