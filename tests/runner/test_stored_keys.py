"""On a resume, an omitted key takes the stored run's value."""

import numpy as np
import pytest

import qnet
from tests.launching import run_on_ranks
from tests.runner.experiments import assert_identical_results

MINIMAL = {"graph": {"kind": "ring", "agents": 4}, "problem": "regression"}
EXPLICIT = MINIMAL | {
    "problem": {"kind": "regression", "dim": 9},
    "algorithm": {"kind": "choco", "step": 0.02, "local_steps": 2},
    "optimizer": "momentum",
    "quantizer": {"kind": "rand-k", "k": 7, "then": {"kind": "qsgd", "levels": 9}},
    "code": "elias",
    "outages": {"probability": 0.2},
    "run": {"iterations": 20, "repeats": 2, "seed": 5},
}
LONGER = {"run.iterations": 40}


@pytest.mark.parametrize(
    "sections",
    [
        {},
        {"algorithm": "choco", "quantizer": {"then": "qsgd"}},
        {"algorithm": {"step": 0.02, "mixing": None}},
    ],
)
def test_omitted_keys_take_stored_values(sections, tmp_path):
    qnet.run(EXPLICIT, tmp_path / "out")
    resumed = qnet.run(MINIMAL | sections, tmp_path / "out", overrides=LONGER, resume=True)
    assert resumed.attempts[-1].ranks[0].header["start"] == 20
    assert_identical_results(resumed, qnet.run(EXPLICIT, tmp_path / "expected", overrides=LONGER))


@pytest.mark.mpi
def test_all_ranks_take_stored_values(tmp_path):
    qnet.run(EXPLICIT, tmp_path / "out")
    resumed = run_on_ranks(2, MINIMAL | {"run": {"iterations": 40}}, tmp_path / "out", "--resume")
    assert_identical_results(resumed, qnet.run(EXPLICIT, tmp_path / "expected", overrides=LONGER))


def test_changed_default_does_not_affect_resume(tmp_path, monkeypatch):
    expected = qnet.run(MINIMAL, tmp_path / "expected", overrides=LONGER)
    qnet.run(MINIMAL, tmp_path / "out", overrides={"run.iterations": 20})
    monkeypatch.setattr("qnet.algorithms.gossip._MAX_DEFAULT_STEP", 0.003)
    assert_identical_results(qnet.run(MINIMAL, tmp_path / "out", overrides=LONGER, resume=True), expected)


@pytest.mark.parametrize(
    ("sections", "key"),
    [
        ({"algorithm": {"step": 0.03}}, "algorithm.step"),
        ({"algorithm": "beer"}, "algorithm.kind"),
        ({"optimizer": "adamw"}, "optimizer.kind"),
        ({"graph": {"edges": [[0, 1], [1, 2], [2, 3]]}}, "graph.kind"),
    ],
)
def test_explicit_change_is_rejected(sections, key, tmp_path):
    qnet.run(EXPLICIT, tmp_path)
    with pytest.raises(qnet.InputError, match=f"has changed .*{key} was"):
        qnet.run(MINIMAL | sections, tmp_path, resume=True)


def test_omitted_array_is_read_from_the_run_directory(tmp_path):
    problem = {"kind": "average", "values": np.random.default_rng(0).normal(size=(4, 3000))}
    expected = qnet.run(MINIMAL | {"problem": problem}, tmp_path / "expected", overrides=LONGER)
    qnet.run(MINIMAL | {"problem": problem}, tmp_path / "out", overrides={"run.iterations": 20})
    resumed = qnet.run(MINIMAL | {"problem": "average"}, tmp_path / "out", overrides=LONGER, resume=True)
    assert_identical_results(resumed, expected)
