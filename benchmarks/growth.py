"""Times each command and file reader at a typical size and at 10× that, to detect superlinear scaling."""

import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
from sklearn.datasets import dump_svmlight_file

import qnet
from benchmarks.commands import PAPER_SCHEME, QNET, measure_command
from benchmarks.harness import Measurement, measure_min_seconds
from qnet.experiment.document import dump_yaml
from qnet.runner.launcher import build_launch_command

GRAPH_WRITERS: dict[str, Callable[[nx.Graph, Path], object]] = {
    "edgelist": partial(nx.write_edgelist, data=False),
    "csv": lambda graph, path: nx.to_pandas_edgelist(graph).to_csv(path, index=False),
    "gml": nx.write_gml,
    "graphml": nx.write_graphml,
    "json": lambda graph, path: pd.Series(nx.node_link_data(graph, edges="edges")).to_json(path),
}
DATA_WRITERS: dict[str, Callable[[np.ndarray, np.ndarray, Path], object]] = {
    "csv": lambda x, y, path: pd.DataFrame(x).add_prefix("x").assign(y=y).to_csv(path, index=False),
    "parquet": lambda x, y, path: pd.DataFrame(x).add_prefix("x").assign(y=y).to_parquet(path),
    "npz": lambda x, y, path: np.savez(path, x=x, y=y),
    "libsvm": lambda x, y, path: dump_svmlight_file(x, y, str(path), zero_based=False),
}


def run_benchmark() -> Iterator[Measurement]:
    help_seconds = measure_command([*QNET, "--help"]).seconds
    numpy_seconds = measure_command([sys.executable, "-c", "import numpy"]).seconds
    yield Measurement("`qnet --help`", "s", help_seconds, numpy_seconds, "importing NumPy")
    with tempfile.TemporaryDirectory() as small_directory, tempfile.TemporaryDirectory() as large_directory:
        small_timings = dict(_time_workloads(Path(small_directory), scale=1))
        large_timings = dict(_time_workloads(Path(large_directory), scale=10))
    for workload, seconds in large_timings.items():
        yield Measurement(workload, "s", seconds, small_timings[workload], "a tenth of the size", 0.1)


def _time_qnet(*arguments: object, rank_count: int = 0) -> float:
    """Return the minimum duration of two runs of `qnet ARGUMENTS`, under mpiexec if `rank_count` is set."""
    launcher = build_launch_command(rank_count) if rank_count else []
    return min(measure_command([*launcher, *QNET, *arguments]).seconds for _ in range(2))


def _time_workloads(directory: Path, scale: int) -> Iterator[tuple[str, float]]:
    """Yield (workload, seconds). Workload names state the sizes at scale=10, whatever `scale` is."""
    path, output_directory = directory / "experiment.yaml", directory / "out"
    run_arguments = ("run", path, "--out", output_directory)

    def write_experiment(**sections: object) -> None:
        defaults = PAPER_SCHEME | {"graph": {"kind": "ring", "agents": 10}, "problem": "regression"}
        path.write_text(dump_yaml(defaults | {"run": {"iterations": 200}} | sections))

    graph = nx.random_regular_graph(4, 2000 * scale, seed=1)
    for suffix, write_graph in GRAPH_WRITERS.items():
        write_graph(graph, directory / f"graph.{suffix}")
        write_experiment(graph={"file": f"graph.{suffix}"})
        yield f"`check`, 20,000 agents from .{suffix}", _time_qnet("check", path)
    yield "`run`, 20,000 agents", _time_qnet(*run_arguments, "--overwrite")
    yield "`mpirun -n 2 qnet run`, 20,000 agents", _time_qnet(*run_arguments, "--overwrite", rank_count=2)
    yield "`run --resume`, 20,000 agents", _time_qnet(*run_arguments, "--resume")
    run_seconds = measure_min_seconds(lambda: qnet.run(path, output_directory, overwrite=True), 1)
    yield "`qnet.run`, 20,000 agents", run_seconds
    yield "`qnet.load`, 20,000 agents", measure_min_seconds(lambda: qnet.load(output_directory).estimates, 2)
    yield "`report --json`, 20,000 agents", _time_qnet("report", output_directory, "--json")
    yield "`report`, 20,000 agents", _time_qnet("report", output_directory)

    write_experiment(sweep={"run.seed": list(range(10 * scale))})
    yield "`run`, 100 cases", _time_qnet(*run_arguments, "--overwrite")
    yield "`report`, 100 cases", _time_qnet("report", output_directory)
    write_experiment(problem={"kind": "regression", "dim": 4 * scale}, run={"iterations": 2000})
    tune_command = [*QNET, "tune", path, "--within", "0.5dB", "--out", directory / "tuned.yaml"]
    yield "`tune`, d = 40", measure_command(tune_command).seconds

    rng = np.random.default_rng(1)
    x, y = rng.random((10_000 * scale, 100)).round(4), rng.integers(5, size=10_000 * scale)
    for suffix, write_data in DATA_WRITERS.items():
        write_data(x, y, directory / f"rows.{suffix}")
        write_experiment(problem={"kind": "softmax", "data": f"rows.{suffix}", "batch": 8})
        yield f"`run`, softmax on 100,000 × 100 from .{suffix}", _time_qnet(*run_arguments, "--overwrite")
