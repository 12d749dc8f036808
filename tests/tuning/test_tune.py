"""Tests `qnet tune` and `qnet.tune` end to end."""

import shutil

import numpy as np
import pytest

import qnet
from qnet.experiment.cases import apply_overrides
from qnet.experiment.document import Document
from tests.launching import run_qnet, write_experiment

TASK = {
    "graph": {"kind": "ring", "agents": 6},
    "problem": {"kind": "regression", "dim": 4},
    "algorithm": {"kind": "diffusion", "step": 0.03},
    "run": {"iterations": 400, "repeats": 32, "seed": 5},
}


def test_tune_command_writes_a_relocatable_experiment_within_tolerance(tmp_path):
    project = tmp_path / "project"
    project.mkdir()
    (project / "ring.edgelist").write_text("".join(f"{k} {(k + 1) % 6}\n" for k in range(6)))
    write_experiment(TASK | {"graph": {"file": "ring.edgelist"}}, project / "task.yaml")
    arguments = ["tune", "task.yaml", "--within", "0.5dB", "--out", "new/tuned.yaml", "--trials", 10]
    process = run_qnet(*arguments, "--set", "algorithm.step=0.04", cwd=project)
    assert process.returncode == 0, process.stderr
    assert "uncompressed" in process.stdout
    assert (project / "new/tuned.png").read_bytes().startswith(b"\x89PNG")
    second_process = run_qnet(*arguments, cwd=project)
    assert (second_process.returncode, "--overwrite" in second_process.stderr) == (2, True)

    moved = shutil.move(project, tmp_path / "moved")
    config = Document.from_file(moved / "new/tuned.yaml").keys
    assert (config["algorithm"]["step"], config["run"]) == (0.04, TASK["run"])
    for seed in (5, 6):
        overrides = {"run.seed": seed, "algorithm.step": 0.04}
        original = qnet.run(moved / "task.yaml", tmp_path / f"original {seed}", overrides=overrides)
        tuned = qnet.run(moved / "new/tuned.yaml", tmp_path / f"tuned {seed}", overrides=overrides)
        assert tuned.steady_msd_db <= original.steady_msd_db + 0.5
        assert 3 * tuned.payload_bytes < original.payload_bytes


def test_search_on_directed_graph_is_reproducible_and_respects_max_local_steps():
    config = apply_overrides(
        TASK, {"graph.directed": True, "algorithm.kind": "push-sum", "run.iterations": 100}
    )
    first, second = (qnet.tune(config, "0.5 db", trials=5, max_local_steps=1) for _ in range(2))
    assert first == second
    assert first.saving > 1
    assert {trial.scheme["algorithm"]["local_steps"] for trial in first.trials} == {1}


def test_trials_and_written_experiment_keep_the_optimizer(tmp_path):
    optimizer = {"kind": "momentum", "momentum": 0.5, "nesterov": True, "schedule": {"kind": "halving"}}
    config = apply_overrides(TASK, {"optimizer": optimizer, "run.iterations": 40})
    tuning = qnet.tune(config, "1dB", tmp_path / "tuned.yaml", trials=0, max_local_steps=1)
    original, tuned = qnet.run(config, tmp_path / "a"), qnet.run(tmp_path / "tuned.yaml", tmp_path / "b")
    assert tuned.experiment["optimizer"] == original.experiment["optimizer"]
    assert tuned.experiment["optimizer"]["momentum"] == 0.5
    search_seed = TASK["run"]["seed"] + 10**9
    first_trial = qnet.run(config, tmp_path / "c", overrides={"run.seed": search_seed})
    assert tuning.trials[0].figures.accuracy == first_trial.steady_msd_db


def test_wire_objective_tracks_a_drifting_optimum_with_fewer_messages(tmp_path):
    overrides = {"graph": {"kind": "geometric", "agents": 12}, "problem.drift_variance": 1e-4}
    config = apply_overrides(TASK, overrides | {"run.iterations": 600})
    tuning = qnet.tune(config, "0.5dB", tmp_path / "tuned.yaml", objective="wire", trials=40)
    algorithm = tuning.tuned.scheme["algorithm"]
    assert algorithm["links"] == "sparse" and algorithm["step"] != TASK["algorithm"]["step"]
    original, tuned = qnet.run(config, tmp_path / "a"), qnet.run(tmp_path / "tuned.yaml", tmp_path / "b")
    assert tuned.steady_msd_db <= original.steady_msd_db + 0.5
    assert 5 * tuned.summary()["estimated_wire_bytes"] < original.summary()["estimated_wire_bytes"]


def test_every_trial_keeps_the_message_cap_and_the_delay():
    overrides = {"algorithm": {"kind": "choco", "step": 0.03, "delay_rounds": 1}, "run.iterations": 60}
    config = apply_overrides(TASK, overrides | {"problem.dim": 20, "quantizer.max_message_bytes": 6})
    tuning = qnet.tune(config, "1dB", objective="wire", trials=4)
    for trial in (*tuning.trials, tuning.tuned):
        assert trial.scheme["quantizer"]["max_message_bytes"] == 6
        assert trial.scheme["algorithm"]["delay_rounds"] == 1


def test_wire_objective_selects_local_steps_within_loss_tolerance():
    problem = {"kind": "logistic", "data": {"kind": "logistic-toy", "rows": 120, "features": 3}, "batch": 4}
    config = TASK | {"problem": problem, "run": {"iterations": 120}}
    tuning = qnet.tune(config, "2%", objective="wire", trials=0)
    assert tuning.tuned.scheme["algorithm"]["local_steps"] > 1
    assert tuning.tuned.figures.accuracy <= 1.02 * tuning.original.figures.accuracy
    assert tuning.tuned.figures.wire <= tuning.uncompressed.figures.wire < tuning.original.figures.wire


@pytest.mark.parametrize(
    ("sections", "within", "message"),
    [
        *(({}, text, "as in 0.5dB") for text in ("0.5", "-1dB", "0dB", "nan%", "1e999dB", "0,5dB")),
        ({}, "2%", "no pooled loss"),
        ({"sweep": {"run.seed": [1, 2]}}, "1dB", "has 2 cases"),
        ({"algorithm": "qlsd"}, "1dB", "is a sampler"),
        ({"problem": {"kind": "softmax", "data": {"x": np.eye(6), "y": [0, 1] * 3}}}, "1dB", "as in 2%"),
        ({"problem": {"gradient": lambda w: w, "dim": 2}}, "1dB", "neither a known optimum"),
    ],
)
def test_tune_rejects_invalid_tolerance_or_experiment(sections, within, message):
    with pytest.raises(qnet.InputError, match=message):
        qnet.tune(TASK | sections, within)


def test_tune_raises_if_the_original_diverges():
    with pytest.raises(qnet.RunError, match=r"cannot be tuned.*diverged"):
        qnet.tune(apply_overrides(TASK, {"algorithm.step": 5}), "1dB")


@pytest.mark.parametrize(
    ("out", "message"),
    [("a.yaml", r"a\.png exists"), (".", "YAML"), ("a.png/b.yaml", "not a writable directory")],
)
def test_tune_rejects_an_unwritable_output_path(out, message, tmp_path):
    (tmp_path / "a.png").touch()
    with pytest.raises(qnet.InputError, match=message):
        qnet.tune(TASK, "1dB", tmp_path / out)
