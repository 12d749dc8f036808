"""`problem: torch`, compared with the linear models."""

from copy import deepcopy

import numpy as np
import pytest

from qnet.core.errors import InputError
from qnet.core.packing import pack_value, unpack_value

torch = pytest.importorskip("torch")
nn = torch.nn
DATA = {"data": "digits", "rows": 200, "holdout": 0.1, "batch": 8}


def build_initial_point(costs):
    w = costs.rows.allocate_zeros()
    costs.write_initial_point(w)
    return w


def build_embedding_model():
    return nn.Sequential(nn.Embedding(16, 2), nn.Flatten(), nn.Linear(128, 10))


class Casting(nn.Linear):
    def forward(self, x):
        return super().forward(x.to(torch.bfloat16))


def test_linear_module_matches_softmax(prepare_problem, monkeypatch):
    monkeypatch.setattr("qnet.problems.neural.model._MAX_CHUNK_SIZE", 30)
    neural = prepare_problem(
        kind="torch", factory=lambda features, classes: nn.Linear(features, classes, False), ridge=0.1, **DATA
    )
    linear = prepare_problem(kind="softmax", ridge=0.1, **DATA)
    w = np.random.default_rng(0).normal(size=(10, 64)).astype(np.float32)
    neural_w, linear_w = w.ravel(), w.T.ravel().astype(float)
    for full in (False, True):
        gradient = neural.compute_gradient(neural_w, 3, full).reshape(3, 10, 64)
        assert gradient.dtype == np.float32
        np.testing.assert_allclose(
            gradient.mT, linear.compute_gradient(linear_w, 3, full).reshape(3, 64, 10), atol=1e-5
        )
    scores = neural.problem.compute_scores(neural.task, np.tile(neural_w, (1, 3, 1)))
    assert scores == pytest.approx(
        linear.problem.compute_scores(linear.task, np.tile(linear_w, (1, 3, 1))), rel=1e-5
    )
    probabilities = neural.problem.predict_probabilities(neural.task, neural_w[None])
    np.testing.assert_allclose(
        probabilities, linear.problem.predict_probabilities(linear.task, linear_w[None]), atol=1e-5
    )
    np.testing.assert_allclose(
        neural.build_costs()
        .compute_soft_gradient(0 * neural_w, neural.task.shared["test_x"], probabilities)
        .reshape(10, 64)
        .T.ravel(),
        linear.build_costs().compute_soft_gradient(0 * linear_w, linear.task.shared["test_x"], probabilities),
        atol=1e-5,
    )


def test_squared_loss_matches_least_squares(prepare_problem):
    neural = prepare_problem(kind="torch", hidden=[], loss="squared", **DATA)
    linear = prepare_problem(kind="least-squares", intercept=True, **DATA)
    np.testing.assert_allclose(neural.compute_gradient(0.1), linear.compute_gradient(0.1), atol=1e-5)


def test_parameters_and_gradients_are_views_of_flat_arrays(prepare_problem):
    module, addresses = nn.Linear(64, 10), []
    module.weight.register_post_accumulate_grad_hook(
        lambda x: addresses.extend([x.data_ptr(), x.grad.data_ptr()])
    )
    costs = prepare_problem(kind="torch", factory=module, **DATA).build_costs([1])
    w, out = costs.rows.allocate_zeros(), costs.rows.allocate_zeros()
    costs.bind_gradient(w, out)(0)
    assert addresses == [w.ctypes.data, out.ctypes.data]


def test_initial_point_and_dropout_are_keyed(prepare_problem):
    def build_module():
        return nn.Sequential(nn.LazyLinear(7), nn.Dropout(), nn.Linear(7, 10))

    case = prepare_problem(kind="torch", factory=build_module, data="digits", rows=30)
    points = build_initial_point(case.build_costs(repeats=[0, 1])).reshape(3, 2, -1)
    assert (points == points[0]).all() and (points[0, 0] != points[0, 1]).all()
    assert (build_initial_point(case.build_costs([2], [1])) == points[0, 1]).all()
    w = points[0, 0]
    assert (case.compute_gradient(w, 5, agents=[2]) == case.compute_gradient(w, 5)[2]).all()
    assert (case.compute_gradient(w, 5) != case.compute_gradient(w, 6)).any()
    assert (case.compute_gradient(w, 5, full=True) == case.compute_gradient(w, 6, full=True)).all()


def test_vector_excludes_frozen_parameters(prepare_problem):
    def build_module():
        frozen = nn.Sequential(nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2)).requires_grad_(False).eval()
        return nn.Sequential(frozen, nn.Flatten(), nn.Linear(72, 10))

    case = prepare_problem(kind="torch", factory=build_module, shape=[1, 8, 8], **DATA)
    assert case.task.dims[0] == 730
    assert (case.compute_gradient(0.1, agents=[1]) == case.compute_gradient(0.1)[1]).all()


@pytest.mark.parametrize("is_wrapped", [False, True])
def test_existing_module_sets_initial_point_and_is_not_modified(prepare_problem, is_wrapped):
    module = nn.Sequential(nn.Linear(64, 10), nn.BatchNorm1d(10)).double()
    state = deepcopy(module.state_dict())
    expected = nn.utils.parameters_to_vector(module.parameters()).detach().float().numpy()
    case = prepare_problem(kind="torch", factory=(lambda: module) if is_wrapped else module, **DATA)
    case.compute_gradient(0.1)
    assert (build_initial_point(case.build_costs([0]))[: len(expected)] == expected).all()
    torch.testing.assert_close(module.state_dict(), state, rtol=0, atol=0)
    assert module.training and module[0].bias.grad is None


def test_overridden_train_may_freeze_layers_and_merge_weights(prepare_problem):
    class Adapted(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm, self.base = nn.BatchNorm1d(64, affine=False), nn.Linear(64, 10).requires_grad_(False)
            self.change, self.is_merged = nn.Parameter(torch.zeros(10, 64)), False

        def train(self, mode=True):
            super().train(mode)
            self.norm.eval()
            if self.is_merged == mode:
                self.base.weight.data += -self.change.data if mode else self.change.data
                self.is_merged = not mode
            return self

        def forward(self, x):
            assert self.is_merged != self.training
            return self.base(x := self.norm(x)) + (0 if self.is_merged else x @ self.change.T)

    module = Adapted()
    weight, w = module.base.weight.clone(), np.random.default_rng(0).normal(size=640).astype(np.float32)
    case = prepare_problem(kind="torch", factory=module, **DATA)
    assert case.task.buffer_dim == 0 and case.compute_gradient(w).any()
    probabilities = case.problem.predict_probabilities(case.task, w[None])
    assert module.base.weight.equal(weight)
    module.change.data = torch.tensor(w).view(10, 64)
    expected = module.train()(torch.tensor(case.task.shared["test_x"])).softmax(dim=1)
    np.testing.assert_allclose(probabilities, expected.detach(), atol=1e-5)


def test_module_that_casts_its_inputs_keeps_its_precision(prepare_problem):
    actual = prepare_problem(kind="torch", factory=lambda: Casting(64, 10).bfloat16(), **DATA)
    expected = prepare_problem(kind="torch", hidden=[], **DATA)
    np.testing.assert_allclose(actual.compute_gradient(0.0), expected.compute_gradient(0.0), atol=2**-8)


def test_buffer_that_only_some_batches_change_is_refused(prepare_problem):
    module = nn.Linear(64, 10)
    module.register_buffer("count", torch.zeros(()))
    module.register_forward_hook(lambda m, x, y: y + 0 * m.count.add_(1) if len(y) > 2 else y)
    with pytest.raises(InputError, match="only some batches change the buffers count"):
        prepare_problem(kind="torch", factory=module, **DATA).compute_gradient(0.0)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"factory": lambda: nn.Sequential(nn.Linear(64, 10), nn.Sigmoid())}, "returns probabilities"),
        ({"factory": lambda: nn.Linear(63, 10)}, r"fails on .* \(2, 64\).*cannot be multiplied"),
        ({"factory": build_embedding_model}, "takes integers .* but some are not"),
        ({"factory": build_embedding_model, "scale": 16}, "cannot take the integers 0 to 16"),
        ({"factory": lambda: nn.Linear(64, 3)}, r"\(2, 3\); expected shape \(2, 10\)"),
        ({"factory": lambda: nn.Linear(64, 10).requires_grad_(False)}, "unfreeze"),
        ({"factory": lambda: 3}, "return a torch.nn.Module"),
        ({"factory": nn.Identity, "shape": [7, 7]}, "64 features"),
    ],
)
def test_invalid_module_raises_descriptive_error(prepare_problem, keys, message):
    with pytest.raises(InputError, match=message):
        prepare_problem(kind="torch", **keys, **DATA)


def test_segments_list_trainable_parameters_in_vector_order(prepare_problem):
    module = nn.Sequential(nn.Linear(64, 5), nn.Linear(5, 5), nn.Linear(5, 5), nn.Linear(5, 10, bias=False))
    module[0].weight.requires_grad_(False)
    module[2].weight = module[1].weight  # tied
    module.gain = nn.Parameter(torch.tensor(2.0))
    case = prepare_problem(kind="torch", factory=module, **DATA)
    expected = {
        "gain": [],
        "0.bias": [5],
        "1.weight": [5, 5],
        "1.bias": [5],
        "2.bias": [5],
        "3.weight": [10, 5],
    }
    assert list(case.task.segments.items()) == list(expected.items())

    parameters = [module.get_parameter(name).detach().numpy().ravel() for name in case.task.segments]
    assert np.array_equal(build_initial_point(case.build_costs([0])), np.concatenate(parameters))

    received = unpack_value(pack_value(case.task.select_agents(np.array([1])).shared))
    assert list(received["segments"].items()) == list(expected.items())
