"""Imports between packages are acyclic, and a rank imports only what it needs."""

import re

import pytest

from qnet.runner.launcher import build_launch_command
from tests.launching import QNET, ROOT, run_process

TABLE = (ROOT / "docs/architecture.md").read_text().split("## Decisions")[0]
LAYERS = re.findall(r"`(\w+)`", " ".join(re.findall(r"^\| (`[^|]*) \|", TABLE, re.M)))


def find_imports(pattern):
    for file in (ROOT / "qnet").rglob("*.py"):
        for imported in re.findall(rf"^\s*(?:from|import) {pattern}", file.read_text(), re.M):
            yield file.relative_to(ROOT / "qnet"), imported


def test_packages_import_only_lower_layers():
    for file, imported in find_imports(r"qnet\.(\w+)"):
        if not file.parts[0].startswith("__"):
            assert LAYERS.index(imported) <= LAYERS.index(file.parts[0].removesuffix(".py")), file


def test_only_transport_imports_mpi_and_nothing_imports_pickle():
    assert {str(file) for file, _ in find_imports("(mpi4py)")} == {"comm/transport.py"}
    assert not list(find_imports("(pickle|dill)"))


@pytest.mark.mpi
def test_non_root_rank_imports_no_heavy_library(tmp_path):
    arguments = [*QNET[1:], "run", ROOT / "topologies/ring.yaml", "--out", tmp_path]
    process = run_process(
        [*build_launch_command(1), QNET[0], *arguments, ":", "-n", 1, QNET[0], "-X", "importtime", *arguments]
    )
    loaded = set(re.findall(r"\| +([\w.]+)$", process.stderr, re.M))
    assert process.returncode == 0 and "numba" in loaded
    assert not loaded & {
        "cvxpy",
        "matplotlib",
        "networkx",
        "pandas",
        "qnet.results",
        "rich.console",
        "scipy.sparse",
    }
