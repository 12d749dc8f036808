"""The optimizers against PyTorch's, and their effect on defaults and predictions."""

import numpy as np
import pytest

import qnet

VALUES = np.random.default_rng(0).normal(size=(6, 4))
TASK = {"graph": {"kind": "ring", "agents": 6}, "problem": {"kind": "average", "values": VALUES}}


@pytest.mark.parametrize(
    ("kind", "class_name", "options"),
    [
        ("sgd", "SGD", {"momentum": 0.8}),
        ("sgd", "SGD", {"momentum": 0.8, "nesterov": True}),
        ("adamw", "AdamW", {"betas": [0.8, 0.9], "eps": 1e-3, "weight_decay": 0.1}),
    ],
)
def test_optimizer_matches_pytorch(kind, class_name, options, tmp_path):
    torch = pytest.importorskip("torch")
    w = torch.zeros(4, dtype=torch.float64)
    optimizer = getattr(torch.optim, class_name)([w], lr=0.05, **options)
    for _ in range(30):
        w.grad = w - torch.from_numpy(VALUES[0])
        optimizer.step()
    config = TASK | {"algorithm": {"kind": "choco", "step": 0.05}, "optimizer": {"kind": kind, **options}}
    overrides = {"problem.values": VALUES[[0] * 6], "quantizer": "none", "run.iterations": 30}
    assert qnet.run(config, tmp_path, overrides=overrides).estimates[0, 0] == pytest.approx(
        w.numpy(), abs=1e-12
    )


def test_adamw_under_beer_reaches_the_mean(tmp_path):
    config = TASK | {
        "algorithm": "beer",
        "optimizer": "adamw",
        "quantizer": "qsgd",
        "run": {"iterations": 2000},
    }
    assert abs(qnet.run(config, tmp_path).estimates - VALUES.mean(axis=0)).max() < 1e-6


def test_momentum_scales_default_step_and_keeps_prediction(tmp_path):
    config = TASK | {"problem": "regression", "quantizer": "none", "run": {"iterations": 3000, "repeats": 40}}
    config |= {"graph": {"kind": "complete", "agents": 6}, "algorithm": "diffusion"}
    plain, momentum = (
        qnet.run(config | {"optimizer": kind}, tmp_path / kind) for kind in ("sgd", "momentum")
    )
    assert momentum.experiment["algorithm"]["step"] == pytest.approx(0.001)
    assert momentum.summary()["predicted_msd_db"] == pytest.approx(plain.summary()["predicted_msd_db"])
    assert momentum.steady_msd_db == pytest.approx(plain.steady_msd_db, abs=0.5)


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"optimizer": {"momentum": 1}}, "optimizer.momentum: should be less than 1"),
        ({"optimizer": "adam"}, "did you mean 'adamw'"),
        ({"optimizer": {"schedule": {}}, "algorithm": {"schedule": {}}}, "both given"),
        (
            {"optimizer": "sgd", "algorithm": "hmc", "problem": {"kind": "gaussian", "data": {"x": VALUES}}},
            "sampler",
        ),
    ],
)
def test_invalid_optimizer_is_rejected(sections, message, tmp_path):
    with pytest.raises(qnet.InputError, match=message):
        qnet.run(TASK | sections, tmp_path)
