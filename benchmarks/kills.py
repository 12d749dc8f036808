"""Stress test that kills jobs at random times and resumes them at random rank counts.

Usage: python -m benchmarks.kills [RUN_INDEX …], by default 0 to 19. Each run is killed five times, then
completed and compared with an uninterrupted run.
"""

import contextlib
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import psutil

import qnet
from benchmarks.commands import QNET
from qnet.experiment.document import dump_yaml

KILLS_PER_RUN = 5
RING: dict = {
    "graph": {"kind": "ring", "agents": 4},
    "problem": {"kind": "regression", "dim": 20},
    "code": "adaptive",
}
STAR = {"graph": {"kind": "star", "agents": 4}, "code": "adaptive"}
STAR |= {"problem": {"kind": "logistic", "data": "logistic-toy", "batch": 5, "prior_precision": 1}}
SAMPLERS = ("qlsd", "qlsd-star", "langevin", "hmc", "sgld", "dg-sgld", "fsgld", "fedbe")
EXPERIMENTS = [
    *(RING | {"algorithm": kind} for kind in ("diffusion", "error-feedback", "actc", "exact-diffusion")),
    RING | {"algorithm": "push-sum", "graph": RING["graph"] | {"directed": True}},
    RING | {"algorithm": "choco", "quantizer": "top-k", "outages": {"probability": 0.3}},
    *(STAR | {"algorithm": {"kind": kind, "thin": 50}} for kind in SAMPLERS),
    STAR | {"algorithm": {"kind": "qlsd-plus", "thin": 50, "participation": 0.5, "downlink": "quantized"}},
    RING | {"graph": RING["graph"] | {"directed": True}},  # push-diging
    RING | {"problem": {"kind": "logistic", "data": "logistic-toy", "batch": 5}},  # preconditioned
    RING | {"algorithm": "beer", "optimizer": "adamw", "outages": {"probability": 0.3}},
]


def start_and_kill_job(path: Path, output_directory: Path, rng: random.Random) -> None:
    """Start or resume the job, then send SIGKILL to one of its processes or to all of them.

    With probability 0.2 this does not wait for the new ledger, so the job is killed during startup.
    """
    attempt_count = len(list(output_directory.glob("ledgers/*")))
    command = [*QNET, "run", path, "--out", output_directory, "--resume", "-n", str(rng.randint(1, 4))]
    job = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    if rng.random() < 0.8:
        while len(list(output_directory.glob("ledgers/*"))) == attempt_count and job.poll() is None:
            time.sleep(0.01)
    time.sleep(rng.uniform(0, 1))
    assert job.poll() is None, f"the job exited with status {job.returncode} before it was killed"
    processes = [job, *job.children(recursive=True)]
    for process in rng.choice([processes, [rng.choice(processes)]]):
        with contextlib.suppress(psutil.NoSuchProcess):
            process.send_signal(signal.SIGKILL)
    job.wait(60)


def main(run_indices: Iterable[int]) -> None:
    for run_index in run_indices:
        rng = random.Random(run_index)
        config = EXPERIMENTS[run_index % len(EXPERIMENTS)] | {
            "run": {"iterations": 10**9, "repeats": 2, "checkpoint_seconds": 0.05}
        }
        with tempfile.TemporaryDirectory() as directory:
            path, output_directory = Path(directory, "experiment.yaml"), Path(directory, "out")
            path.write_text(dump_yaml(config))
            for _ in range(KILLS_PER_RUN):
                start_and_kill_job(path, output_directory, rng)
            while qnet.load(output_directory).summary()["running"]:
                time.sleep(0.1)
            checkpoints = output_directory.glob("checkpoints/*")  # named iteration-N.*
            last_checkpoint = max(
                (int(entry.name.split(".")[0].split("-")[1]) for entry in checkpoints), default=0
            )
            overrides = {"run.iterations": last_checkpoint + 1000, "run.checkpoint_seconds": 100}
            resumed = qnet.run(path, output_directory, overrides=overrides, resume=True)
            expected = qnet.run(path, Path(directory, "uninterrupted"), overrides=overrides)
            attributes = ["estimates", "link_traffic"] + ["samples"] * resumed.is_sampler
            assert resumed.status == "complete", resumed.faults
            assert all(np.array_equal(getattr(resumed, name), getattr(expected, name)) for name in attributes)
            start_iterations = [attempt.ranks[0].header["start"] for attempt in resumed.attempts]
            kind = resumed.experiment["algorithm"]["kind"]
            print(f"run {run_index}: {kind} is identical; resumed at {start_iterations}", flush=True)


if __name__ == "__main__":
    main(map(int, sys.argv[1:] or range(20)))
