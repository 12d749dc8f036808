"""Every experiment in topologies/ runs, and the learning examples reach their predicted error."""

import pytest
import yaml

import qnet
from tests.launching import ROOT

EXAMPLES = ROOT / "topologies"


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.yaml")), ids=lambda path: path.stem)
def test_example_completes_eight_iterations(path, tmp_path):
    overrides = {"run.iterations": 8, "run.repeats": 1}
    if yaml.safe_load(path.read_text())["problem"].get("data") == "fashion-mnist":
        overrides["problem.data"] = "mnist"  # the same shape, and `make test` installs it
    results = qnet.run(path, tmp_path, overrides=overrides)
    for result in results.values() if isinstance(results, dict) else [results]:
        assert result.status == "complete" and result.iterations == 8


@pytest.mark.parametrize("name", ["ring", "coupled", "backbone"])
def test_steady_state_msd_matches_prediction(name, tmp_path):
    overrides = {"quantizer": "none", "run.repeats": 20, "algorithm.step": 0.0005, "run.iterations": 40_000}
    summary = qnet.run(EXAMPLES / f"{name}.yaml", tmp_path, overrides=overrides).summary()
    # The last half spans 10 time constants, so 20 repeats of 5 modes give a standard error of 0.2 dB.
    assert summary["steady_msd_db"] == pytest.approx(summary["predicted_msd_db"], abs=0.8)
