"""Users' code may draw from the global generators of Python, NumPy and PyTorch."""

import random

import numpy as np
import pytest

import qnet
from tests.launching import run_on_ranks
from tests.runner.experiments import assert_identical_results

COST = """
import random
import numpy as np
{imports}

SHIFT = {draw}

class Cost:
    dim = 2

    def __init__(self):
        self.target = SHIFT + {draw}

    def initial(self):
        return [{draw}, 0]

    def gradient(self, w, agent, iteration):
        return w - self.target + ({draw} if iteration >= 7 * agent else 0)

    def loss(self, w):
        return {draw}
"""


def build_config(problem, iterations=30, **run):
    keys = {"graph": {"kind": "ring", "agents": 3}, "algorithm": {"kind": "diffusion", "step": 0.1}}
    return keys | {"problem": problem, "run": {"iterations": iterations, **run}}


@pytest.mark.mpi
@pytest.mark.parametrize(
    ("imports", "draw"),
    [("", "(random.gauss() + np.random.randn())"), ("import torch", "torch.randn(()).item()")],
    ids=["python and numpy", "torch"],
)
def test_results_are_independent_of_ranks_and_resumes(imports, draw, tmp_path):
    if imports:
        pytest.importorskip("torch")
    (tmp_path / "cost.py").write_text(COST.format(imports=imports, draw=draw))
    problem = {"factory": f"{tmp_path}/cost.py:Cost"}
    expected = qnet.run(build_config(problem), tmp_path / "expected")
    run_on_ranks(2, build_config(problem, 20), tmp_path / "out")
    resumed = qnet.run(build_config(problem), tmp_path / "out", resume=True)
    assert_identical_results(resumed, expected)
    assert resumed.summary()["local_loss"] == pytest.approx(expected.summary()["local_loss"], rel=1e-12)


@pytest.mark.parametrize("first_iteration", [0, 300])
def test_draws_differ_by_seed_repeat_agent_iteration_and_library(first_iteration, tmp_path):
    draws = {}

    def gradient(w, agent, iteration):
        if iteration >= first_iteration:
            draws.setdefault((seed, agent, iteration), []).append((random.random(), np.random.random()))
        return w

    for seed in (0, 1):
        config = build_config({"gradient": gradient, "dim": 1}, first_iteration + 5, seed=seed, repeats=2)
        qnet.run(config, tmp_path / str(seed))
    assert len(np.unique([calls[-2:] for calls in draws.values()])) == 2 * 3 * 5 * 2 * 2


def test_gradient_without_draws_is_not_seeded_for_each_call(tmp_path, monkeypatch):
    seeds, seed = [], random.seed
    monkeypatch.setattr(random, "seed", lambda key: seeds.append(seed(key)))
    qnet.run(build_config({"gradient": lambda w: w - 1, "dim": 1}, 1000), tmp_path)
    assert 0 < len(seeds) < 20


def test_callers_states_are_restored_even_after_an_error(tmp_path):
    torch = pytest.importorskip("torch")

    def draw_values():
        return np.array([random.gauss(), np.random.randn(), torch.randn(()).item()])

    def reset_generators():
        random.seed(1), np.random.seed(2), torch.manual_seed(3)
        draw_values()  # Python and NumPy now hold the second normal of a pair

    reset_generators()
    expected = draw_values()
    reset_generators()
    qnet.run(build_config({"gradient": lambda w: w + draw_values(), "dim": 3}), tmp_path / "complete")
    with pytest.raises(qnet.InputError):
        qnet.run(build_config({"gradient": lambda w: draw_values(), "dim": 2}), tmp_path / "failed")
    assert np.array_equal(draw_values(), expected)


def test_defaults_are_those_of_a_gradient_that_draws_from_rng(tmp_path):
    gradients = lambda w: w - 1 + np.random.randn(3), lambda w, rng: w - 1 + rng.normal(size=3)
    actual, expected = (
        qnet.run(build_config({"gradient": gradient, "dim": 3}) | {"algorithm": {}}, tmp_path / str(index))
        for index, gradient in enumerate(gradients)
    )
    assert "schedule" in actual.experiment["algorithm"]
    assert actual.experiment["algorithm"] == expected.experiment["algorithm"]
    assert actual.manifest["settling"]["is_noisy"]
