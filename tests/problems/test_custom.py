"""`problem: custom`: loading the user's cost object, and calling its functions."""

from types import SimpleNamespace

import numpy as np
import pytest
from pydantic import ValidationError

from qnet.core.errors import InputError
from qnet.problems.base import Problem

MODEL = """
import numpy as np

class Pull:
    def __init__(self, agents, strength=1.0):
        self.dim, self.strength, self.optimum = 2, strength, [(agents - 1) / 2] * 2

    def gradient(self, w, agent):
        return self.strength * (w - agent)

    def loss(self, theta, agent):
        return self.strength * np.sum((theta - agent) ** 2) / 2
"""


def draw_noise(w, rng):
    return rng.normal(size=len(w))


def test_factory_loads_from_experiment_directory(prepare_problem, tmp_path):
    (tmp_path / "model.py").write_text(MODEL)
    case = prepare_problem(factory="model:Pull", options={"strength": 2})
    assert case.compute_gradient(1.0)[:, 0].tolist() == [[2, 2], [0, 0], [-2, -2]]
    assert case.build_costs().compute_metrics(np.zeros(6))["local_loss"].tolist() == [0, 2, 8]
    assert case.compute_theory().optimum.tolist() == [1] * 6
    assert Problem.model_validate(case.problem.dump_config()) == case.problem
    assert (
        Problem.model_validate("model:Pull", context={"directory": tmp_path}).factory == case.problem.factory
    )


def test_same_named_modules_and_packages_load_separately(prepare_problem, tmp_path):
    for directory, dim in (("a", 1), ("b", 4)):
        (tmp_path / directory).mkdir()
        (tmp_path / directory / "model.py").write_text(MODEL.replace("= 2,", f"= {dim},"))
        assert prepare_problem(factory=f"{directory}/model.py:Pull").task.dims[0] == dim
    (tmp_path / "b").rename(tmp_path / "user_package")
    (tmp_path / "user_package" / "__init__.py").write_text("from .model import Pull")
    assert prepare_problem(factory="user_package:Pull").task.dims[0] == 4


def test_python_objects_are_stored_as_names(prepare_problem):
    cost = SimpleNamespace(dim=2, gradient=draw_noise)
    assert Problem.model_validate(cost).dump_config()["factory"] == "<types:SimpleNamespace>"
    case = prepare_problem(factory=lambda shift, names: cost, options={"shift": np.ones(2), "names": ["a"]})
    stored = case.problem.dump_config()
    assert stored["options"]["shift"].startswith("<array (2,) #") and stored["options"]["names"] == ["a"]
    with pytest.raises(InputError, match="exists only in the process that made it"):
        prepare_problem(**stored)


def test_rng_is_keyed_by_agent_repeat_and_iteration(prepare_problem):
    case = prepare_problem(gradient=draw_noise, dim=2)
    draws = [case.compute_gradient(0.0, iteration, repeats=[0, 1]) for iteration in (0, 1)]
    assert len(np.unique(draws)) == 24
    assert (case.compute_gradient(0.0, 1, agents=[2], repeats=[1])[0, 0] == draws[1][2, 1]).all()


def test_gradient_supports_unequal_dims_labels_and_initial_point(prepare_problem):
    cost = SimpleNamespace(
        dim=[1, 2, 1],
        gradient=lambda w, *, label, iteration: w + len(label) + iteration,
        initial=lambda agent, rng: np.full(cost.dim[agent], rng.random()),
    )
    costs = prepare_problem(["a", "bb", "ccc"], "clients", factory=cost).build_costs()
    w, out = costs.rows.allocate_zeros(), costs.rows.allocate_zeros()
    costs.write_initial_point(w)
    costs.bind_gradient(w, out)(10)
    assert 0 < w.min() == w.max()
    assert out == pytest.approx([0, w[0] + 12, w[0] + 12, w[0] + 13])


def test_user_exceptions_propagate(prepare_problem, tmp_path):
    with pytest.raises(ZeroDivisionError):
        prepare_problem(gradient=lambda w: 1 / 0, dim=1).compute_gradient(0.0)
    with pytest.raises(ValueError, match="read-only"):
        prepare_problem(gradient=lambda w: w.__iadd__(1), dim=1).compute_gradient(0.0)
    (tmp_path / "model.py").write_text("import not_installed_anywhere")
    with pytest.raises(ModuleNotFoundError, match="not_installed_anywhere"):
        prepare_problem(factory="model:Pull")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (
            {"gradient": lambda w: 1.0, "dim": 2},
            r"shape \(\) for agent 0; return real numbers of shape \(2,\)",
        ),
        ({"gradient": lambda w: None, "dim": 1}, "returned NoneType"),
        ({"gradient": lambda k, w: w, "dim": 1}, "parameter 'k'"),
        ({"gradient": draw_noise}, "problem.dim is missing"),
        ({"factory": "nowhere:Pull"}, "no module nowhere"),
        ({"factory": "model:Push"}, "has no 'Push'.*Pull"),
        ({"factory": "model:Pull", "options": {"force": 1}}, "unexpected keyword argument 'force'"),
        ({"factory": lambda: 3}, "function 'gradient', not int"),
        ({"factory": "model"}, "expected module:name"),
        ({"kind": "custom"}, "either 'factory' or 'gradient'"),
    ],
)
def test_invalid_cost_raises_descriptive_error(prepare_problem, tmp_path, keys, message):
    (tmp_path / "model.py").write_text(MODEL)
    with pytest.raises((InputError, ValidationError), match=message):
        prepare_problem(**keys).compute_gradient(0.0)
