"""What a released version stored must open, and resume, in every later one. Never rewrite `stored/`."""

import json
import shutil

import numpy as np
import pytest

import qnet
from tests.launching import ROOT

VERSIONS = sorted((ROOT / "tests" / "stored").iterdir())


@pytest.mark.parametrize("stored", VERSIONS, ids=lambda path: path.name)
def test_results_open_whole_and_resume(stored, tmp_path):
    expected = json.loads((stored / "expected.json").read_text())
    out = shutil.copytree(stored / "run", tmp_path / "run")
    for name, result in qnet.load(out).items():
        assert result.status == "complete"
        assert result.link_traffic.tolist() == expected[name]["traffic"]
        assert np.array_equal(result.estimates, expected[name]["estimates"])

    longer = {"run.iterations": 40}
    untouched = {  # from each case's stored keys, since today's defaults may differ
        name: qnet.run(result.experiment, tmp_path / name, overrides=longer | {"run.max_iterations": None})
        for name, result in qnet.load(out).items()
    }
    for name, result in qnet.run(stored / "experiment.yaml", out, overrides=longer, resume=True).items():
        assert result.attempts[-1].ranks[0].header["start"] == 20
        assert result.status == "complete"
        # The stored half came from another processor, whose last bits may differ.
        assert result.estimates == pytest.approx(untouched[name].estimates, abs=1e-9)
        assert np.array_equal(result.link_traffic, untouched[name].link_traffic)


@pytest.mark.parametrize("stored", VERSIONS[:2], ids=lambda path: path.name)
def test_migration_adds_plain_sgd_to_learners_only(stored):
    results = qnet.load(stored / "run")
    assert results["learner"].experiment["optimizer"] == {"kind": "sgd", "momentum": 0, "nesterov": False}
    assert "optimizer" not in results["sampler"].experiment


@pytest.mark.parametrize("stored", VERSIONS[:3], ids=lambda path: path.name)
def test_migration_keeps_equal_weights_and_the_fixed_spacing(stored):
    learner = qnet.load(stored / "run")["learner"]
    assert learner.experiment["problem"]["weighting"] == "agents"
    assert "adaptive" not in learner.experiment["quantizer"].values()
    assert (learner.converged, learner.summary()["setup_bytes"]) == (None, 0)
