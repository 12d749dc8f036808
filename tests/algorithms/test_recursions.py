"""Every algorithm against its reference recursion."""

import numpy as np
import pytest

import qnet
from qnet.experiment.cases import apply_overrides
from tests.algorithms.reference import Reference
from tests.launching import run_on_ranks

ANQ = {"kind": "anq", "omega": 0.2, "eta": 0.004}
DEADZONE = {"kind": "deadzone", "width": 0.0123, "threshold": 0.8}
SCHEMES = {
    "diffusion": ({}, ANQ),
    "actc": ({"damping": 0.7}, ANQ),
    "error-feedback": ({"damping": 0.8, "gain": 0.6, "trigger": 0.03}, DEADZONE),
    "choco": ({"damping": 0.9}, DEADZONE),
    "exact-diffusion": ({"damping": 0.7, "integral": 0.6}, ANQ),
    "beer": ({"damping": 0.9}, ANQ),
    "push-sum": ({"damping": 0.9}, ANQ),
    "push-diging": ({"damping": 0.9}, ANQ),
}
BLOCKS = {"a": {"size": 2, "agents": [0, 1, 2]}, "b": {"size": 3, "agents": [2, 3, 4]}}
SETTINGS = {
    "consensus": {},
    "smooth": {"graph.kind": "path", "subspace": {"kind": "smooth", "hops": 2}},
    "blocks": {"subspace": {"kind": "coupled", "blocks": BLOCKS}, "problem.dim": None},
    "local steps": {"algorithm.local_steps": 3, "algorithm.schedule": {"kind": "halving", "every": 15}},
    "warm-up": {"algorithm.schedule": {"kind": "inverse-sqrt", "every": 10, "warmup": 5}},
    "momentum": {"optimizer": {"momentum": 0.7, "nesterov": True}, "algorithm.local_steps": 2},
    "adamw": {"optimizer": {"kind": "adamw", "weight_decay": 0.1, "schedule": {"every": 10}}},
    "outages": {"outages": {"probability": 0.4}, "algorithm.local_steps": 2},
    "directed": {"graph": {"kind": "erdos-renyi", "agents": 5, "probability": 0.4, "directed": True}},
}


def build_config(kind, setting):
    keys, quantizer = SCHEMES[kind]
    base = {
        "graph": {"kind": "ring", "agents": 5},
        "problem": {"kind": "regression", "dim": 3},
        "algorithm": {"kind": kind, "step": 0.03, "mixing": 0.6, **keys},
        "quantizer": quantizer,
        "code": "adaptive",
        "run": {"iterations": 41, "repeats": 2, "seed": 3},
    }
    return apply_overrides(base, SETTINGS[setting])


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("kind", SCHEMES)
def test_run_matches_reference_or_names_alternatives(kind, setting, plan_config, tmp_path):
    keys = build_config(kind, setting)
    if setting in (("smooth", "blocks") if kind.startswith("push") else ("directed",)):
        with pytest.raises(
            qnet.InputError, match="use diffusion" if kind.startswith("push") else "use push-sum"
        ):
            plan_config(keys)
        return
    if (kind, setting) == ("exact-diffusion", "adamw"):
        with pytest.raises(qnet.InputError, match=r"rescales.*beer"):
            plan_config(keys)
        return
    estimates = qnet.run(keys, tmp_path).estimates
    flat = np.hstack(estimates) if isinstance(estimates, list) else estimates.reshape(2, -1)
    for repeat in range(2):
        assert flat[repeat] == pytest.approx(Reference(plan_config(keys), repeat).run_recursion(), abs=1e-11)


@pytest.mark.mpi
def test_ranks_change_neither_estimates_nor_bytes(tmp_path):
    cases = {
        kind: build_config(kind, "directed" if kind.startswith("push") else "outages") for kind in SCHEMES
    }
    one, three = (run_on_ranks(ranks, {"cases": cases}, tmp_path / str(ranks)) for ranks in (1, 3))
    for kind in SCHEMES:
        assert np.array_equal(one[kind].estimates, three[kind].estimates)
        assert one[kind].payload_bytes == three[kind].payload_bytes


@pytest.mark.parametrize("optimizer", ["sgd", "momentum", "adamw"])
@pytest.mark.parametrize("kind", SCHEMES)
def test_resume_between_two_rounds_is_exact(kind, optimizer, tmp_path):
    keys = apply_overrides(
        build_config(kind, "directed" if kind.startswith("push") else "outages"), SETTINGS["local steps"]
    )
    keys["optimizer"] = "momentum" if (kind, optimizer) == ("exact-diffusion", "adamw") else optimizer
    qnet.run(keys, tmp_path / "parts", overrides={"run.iterations": 20})
    resumed, uninterrupted = (
        qnet.run(keys, tmp_path / "parts", resume=True),
        qnet.run(keys, tmp_path / "uninterrupted"),
    )
    assert np.array_equal(resumed.estimates, uninterrupted.estimates)
    assert resumed.payload_bytes == uninterrupted.payload_bytes
