"""Compiled equations have NumPy's semantics, and equations that cannot be compiled are rejected."""

from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest

import qnet
from qnet.algorithms.gossip import Gossip

VALUES = np.random.default_rng(0).normal(size=(4, 3))
RING = np.array([[1, 1, 0, 1], [1, 1, 1, 0], [0, 1, 1, 1], [1, 0, 1, 1]]) / 3  # Metropolis weights
STEP, ITERATIONS = 0.1, 6


def run_compiled(equations, directory, **sections):
    class Custom(Gossip):
        def run_round(self, agent):
            equations(agent)

    config = {
        "graph": {"kind": "ring", "agents": 4},
        "problem": {"kind": "average", "values": VALUES},
        "algorithm": Custom(step=STEP),
        "quantizer": "none",
        "run": {"iterations": ITERATIONS},
    }
    return qnet.run(config | sections, directory).estimates[0]


def run_numpy(equations):
    """The same function, called on real arrays in every round."""
    w, states = np.zeros_like(VALUES), {}

    def declare_state(name, start=0.0, is_scalar=False):
        return states.setdefault(name, np.zeros((4, 1 if is_scalar else 3)) + start)

    for index in range(ITERATIONS):
        w -= STEP * (w - VALUES)
        agent = SimpleNamespace(w=w, declare_state=declare_state, declare_replica=declare_state, send=np.copy)
        agent.mix = RING.__matmul__
        agent.compute_rms = lambda x: np.sqrt(np.mean(x * x, axis=1, keepdims=True))
        agent.declare_coefficient = lambda function, index=index: function(index)
        agent.limit_rounds = nullcontext
        equations(agent)
    return w


def read_before_write(agent):
    w, phi = agent.w, agent.declare_replica("phi")
    difference, old_w = w - phi, w + 0
    phi += agent.send(difference)
    w *= 0.5
    w += 0.3 * old_w + 0.1 * difference - 0.2 * agent.mix(phi)


def mix_messages(agent):
    first, second = agent.send(agent.w), agent.send(np.tanh(agent.w))
    agent.w[:] = 0.5 * agent.mix(first) + agent.mix(second) / 2 - second * first / 10


def update_replicas_nonlinearly(agent):
    w, phi, velocity = agent.w, agent.declare_replica("phi"), agent.declare_replica("velocity")
    z = agent.declare_state("z", start=0.5)
    q = agent.send(w - phi + z)
    velocity[:] = 0.5 * velocity + np.minimum(q, 0.2)
    phi += velocity
    z[:] = 0.1 * (z - q)
    w -= np.sign(phi - agent.mix(phi)) * 0.01 + 0.1 * agent.mix(velocity)


def reuse_mask(agent):
    w = agent.w
    mask = abs(w) > 0.1
    w[:] = np.where(mask & (w > 0), 0.5 * w, +w) + np.where(~mask, 0.01, 0)


def clip_by_norm(agent):
    w, count = agent.w, agent.declare_state("count", is_scalar=True)
    norm = agent.compute_rms(w * 2)
    count += norm > 0.2
    w[:] = np.where(norm > 0.2, w * 0.2 / norm, w) + 0.01 * agent.mix(agent.send(count))
    w *= 1 - agent.declare_coefficient(lambda index: 0.1 / (index + 1))


@pytest.mark.parametrize(
    "equations", [read_before_write, mix_messages, update_replicas_nonlinearly, reuse_mask, clip_by_norm]
)
def test_compiled_equations_match_numpy(equations, tmp_path):
    assert run_compiled(equations, tmp_path) == pytest.approx(run_numpy(equations), abs=1e-14)


def rebind_state(agent):
    m = agent.declare_state("m")
    m = 0.9 * m + agent.w
    agent.w[:] = m


def update_replica_twice(agent):
    phi = agent.declare_replica("phi")
    phi[:] = agent.send(agent.w)
    phi += agent.send(agent.w - phi)
    agent.w[:] = agent.mix(phi)


def rebind_estimate(agent):
    agent.w = agent.mix(agent.send(agent.w))


def write_replica_locally(agent):
    agent.declare_replica("phi")[:] = agent.w


def mix_local_state(agent):
    agent.w[:] = agent.mix(agent.w)


def mix_before_send(agent):
    phi = agent.declare_replica("phi")
    agent.w[:] = agent.mix(phi)
    phi += agent.send(agent.w - phi)


@pytest.mark.parametrize(
    ("equations", "message"),
    [
        (rebind_estimate, r"never used; write w\[:\] ="),
        (rebind_state, "'m' is never assigned"),
        (update_replica_twice, "one send a round"),
        (lambda agent: agent.declare_state("y", start=2 * agent.w), "must be a number or"),
        (write_replica_locally, "directly after send"),
        (mix_local_state, "takes a replica or a message"),
        (mix_before_send, "with outages"),
        (lambda agent: bool(agent.w > 0), "use np.where"),
        (lambda agent: np.linalg.norm(agent.w), "norm cannot be compiled.*compute_rms"),
        (lambda agent: agent.w @ agent.w, "not used element-wise"),
        (lambda agent: agent.w + np.ones(3), "not ndarray"),
        (lambda agent: agent.w.__setitem__(0, 1.0), "only a whole state"),
        (lambda agent: agent.declare_state("w", is_scalar=True), "declared twice"),
    ],
)
def test_invalid_equations_are_rejected(equations, message, tmp_path):
    with pytest.raises(qnet.InputError, match=f"cannot compile the equations of .*Custom.*{message}"):
        run_compiled(equations, tmp_path, outages={"probability": 0.1})
