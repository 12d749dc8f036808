"""Each run uses the user's code in its current state, and a resume rejects changed code."""

import importlib
import sys

import numpy as np
import pytest

import qnet
from qnet.core.user_code import unload_modules
from tests.launching import run_on_ranks, write_experiment
from tests.runner.experiments import assert_identical_results

KEYS = {"graph": {"kind": "ring", "agents": 3}, "algorithm": {"step": 0.5}, "quantizer": "none"}
MODELS = {
    "knobs.py": "import knobs\ndef gradient(w): return w - knobs.T",
    "parts/knobs.py": "from parts import knobs\ndef gradient(w): return w - knobs.T",
    "late.py": "def gradient(w):\n    import late\n    return w - late.T",
}


def build_config(gradient, iterations=40, **run):
    return KEYS | {"problem": {"gradient": gradient, "dim": 1}, "run": {"iterations": iterations, **run}}


def write_model(directory, target, helper="knobs.py"):
    (directory / helper).parent.mkdir(parents=True, exist_ok=True)
    (directory / helper).write_text(f"T = {target}")
    (directory / "model.py").write_text(MODELS[helper])
    return write_experiment(build_config("model:gradient"), directory / "e.yaml")


@pytest.mark.parametrize("helper", MODELS)
def test_each_run_imports_current_helpers(helper, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    for directory, target in (("a", 1), ("b", 2), ("a", 3), ("a", 4), ("b", 2)):
        result = qnet.run(write_model(tmp_path / directory, target, helper), tmp_path / "out", overwrite=True)
        assert result.estimates == pytest.approx(target)
    with pytest.raises(qnet.InputError, match="no module model"):
        qnet.run(write_experiment(build_config("model:gradient"), tmp_path / "e.yaml"), tmp_path / "none")


def test_script_module_is_shared_and_shadowing_warns(tmp_path):
    unload_modules()
    file = write_model(tmp_path / "a", 1)
    sys.path.insert(0, str(tmp_path / "a"))
    try:
        importlib.import_module("knobs").T = 7
        assert qnet.run(file, tmp_path / "1").estimates == pytest.approx(7)
        (tmp_path / "a/knobs.py").write_text("T = 8")
        assert qnet.run(file, tmp_path / "edited").estimates == pytest.approx(8)
        unload_modules()
        importlib.import_module("knobs")
        with pytest.warns(UserWarning, match=r"import knobs. gives .*a/knobs.py, not .*b/knobs.py"):
            qnet.run(write_model(tmp_path / "b", 2), tmp_path / "2")
    finally:
        del sys.modules["knobs"]
        sys.path.remove(str(tmp_path / "a"))


@pytest.mark.parametrize(("helper", "message"), [("knobs.py", "module knobs"), ("late.py", "0's gradient")])
def test_an_edited_helper_is_refused(helper, message, tmp_path):
    qnet.run(write_model(tmp_path, 1, helper), tmp_path / "out")
    with pytest.raises(qnet.InputError, match=message):
        qnet.run(write_model(tmp_path, 5, helper), tmp_path / "out", resume=True)
    assert qnet.run(write_model(tmp_path, 1, helper), tmp_path / "out", resume=True).status == "complete"


def build_gradient(target=1.0, ridge=0.0, scale=1.0):
    return lambda w, agent, rng: scale * (w - target * (agent == 2) + ridge * w + rng.normal())


@pytest.mark.parametrize("change", [{"target": 50}, {"ridge": 0.01}])
def test_a_changed_object_is_refused(change, tmp_path):
    qnet.run(build_config(build_gradient()), tmp_path / "out")
    with pytest.raises(qnet.InputError, match="gradient has changed"):
        qnet.run(build_config(build_gradient(**change), 50), tmp_path / "out", resume=True)
    resumed = qnet.run(build_config(build_gradient(), 50), tmp_path / "out", resume=True)
    assert_identical_results(resumed, qnet.run(build_config(build_gradient(), 50), tmp_path / "untouched"))


def test_rounding_difference_is_accepted(tmp_path):
    qnet.run(build_config(build_gradient()), tmp_path)
    assert qnet.run(build_config(build_gradient(scale=1 + 1e-6), 50), tmp_path, resume=True).iterations == 50


def test_stateful_gradient_is_accepted_without_extra_calls(tmp_path):
    rng, calls = np.random.default_rng(0), []

    def gradient(w):
        calls.append(None)
        return w - rng.integers(2)

    qnet.run(build_config(gradient), tmp_path)
    assert len(calls) == 3 * 40
    for iterations in range(41, 51):
        assert qnet.run(build_config(gradient, iterations), tmp_path, resume=True).iterations == iterations


@pytest.mark.mpi
def test_changed_gradient_is_detected_on_other_rank_count(tmp_path):
    write_model(tmp_path, 1, "late.py")
    keys = build_config(f"{tmp_path}/model.py:gradient", repeats=2)
    run_on_ranks(3, keys, tmp_path / "out")
    write_model(tmp_path, 50, "late.py")
    with pytest.raises(qnet.InputError, match="gradient has changed"):
        qnet.run(keys, tmp_path / "out", resume=True)


def test_generators_spawned_from_rng_are_keyed_too(tmp_path):
    def run_seed(name, iterations, seed=1):
        keys = build_config(lambda w, rng: w - rng.spawn(1)[0].normal(), iterations, seed=seed)
        return qnet.run(keys | {"quantizer": "none"}, tmp_path / name, resume=True).estimates

    run_seed("resumed", 20)
    assert np.array_equal(run_seed("resumed", 40), run_seed("untouched", 40))
    assert not np.array_equal(run_seed("other", 40, seed=2), run_seed("untouched", 40))
