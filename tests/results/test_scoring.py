import pytest

import qnet
from qnet.results import scoring


def test_per_agent_scoring_matches_batch_scoring(tmp_path, monkeypatch):
    problem = {"kind": "softmax", "data": "digits", "batch": 4, "holdout": 0.2}
    config = {"graph": {"kind": "ring", "agents": 4}, "problem": problem, "run": {"iterations": 50}}
    expected = qnet.run(config, tmp_path / "a").scores
    monkeypatch.setattr(scoring, "_MAX_BATCH_VALUES", 0)
    assert qnet.run(config, tmp_path / "b").scores == pytest.approx(expected)
    assert "loss" in expected
