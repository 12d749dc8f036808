"""Measures on the test bed, with a host for each agent, what the tuned tracking scheme saves on the wire.

Requires root, for launch/testbed.py.
"""

import os
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import qnet
from benchmarks.harness import Measurement
from benchmarks.savings import SCHEMES_PATH, SEEDS, build_tracking_config
from launch.testbed import Hosts
from qnet.experiment.document import Document, dump_yaml
from qnet.results.result import Result

AGENT_COUNTS = (16, 50)
TIMEOUT_SECONDS = 900
RUN = {"iterations": 1000, "repeats": 1}  # repeats would share their MPI messages


def run_on_hosts(hosts: Hosts, experiment: dict[str, Any]) -> Any:
    """Run `experiment` with a rank on each host, and return what `qnet.load` does."""
    (hosts.directory / "experiment.yaml").write_text(dump_yaml(experiment), encoding="utf-8")
    command = ["qnet", "run", "experiment.yaml", "--out", "out", "--overwrite", "--quiet"]
    if (process := hosts.run(hosts.build_mpiexec_command(command), TIMEOUT_SECONDS)).returncode:
        raise RuntimeError(f"qnet run exited with status {process.returncode}: {process.stderr}")
    return qnet.load(hosts.directory / "out")


def run_benchmark() -> Iterator[Measurement]:
    if os.geteuid():
        print("skipping wire: the test bed requires root", file=sys.stderr)
        return
    for agent_count in AGENT_COUNTS:
        yield from measure_savings(agent_count)


def measure_savings(agent_count: int) -> Iterator[Measurement]:
    config = build_tracking_config(SEEDS[0], agent_count)
    (scheme,) = Document.from_file(SCHEMES_PATH).keys["tracking"].values()
    config |= {"run": config["run"] | RUN, "cases": {"paper": {}, "tuned": scheme}}
    with TemporaryDirectory() as directory, Hosts(agent_count, Path(directory)) as hosts:
        results: dict[str, Result] = run_on_hosts(hosts, config)
        summaries = [results[name].summary() for name in ("tuned", "paper")]
    for source in ("measured", "estimated"):
        tuned_mb, paper_mb = (summary[f"{source}_wire_bytes"] / 1e6 for summary in summaries)
        workload = f"Wire bytes of tracking on {agent_count} hosts, {source}"
        yield Measurement(workload, "MB", tuned_mb, paper_mb, "the paper's scheme", target_ratio=5)
