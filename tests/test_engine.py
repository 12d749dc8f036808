"""`ExchangeEngine`, driven directly: a round's two phases, and checkpoints between them."""

import numpy as np

from qnet.comm.context import ChannelContext
from qnet.engine import ExchangeEngine
from qnet.experiment.assignment import Assignment
from qnet.experiment.cases import Case
from qnet.experiment.document import Document
from qnet.experiment.partitioning import partition_plan
from qnet.experiment.plan import build_plan

CONFIG = {"graph": {"kind": "ring", "agents": 4}, "problem": "average", "algorithm": "exact-diffusion"}


def build_engine():
    plan = build_plan(Document(CONFIG), Case("", CONFIG))
    common, (local,) = partition_plan(plan, 1)
    experiment, routing = plan.experiment, Assignment.from_fields(common | local)
    engine = ExchangeEngine(ChannelContext(routing, None, experiment.quantizer, experiment.code, None))
    engine.compile_round(experiment.algorithm.run_round)
    engine.estimate[:] = np.arange(len(engine.estimate))
    return engine


def run_rounds(engine, indices):
    for index in indices:
        engine.start_round(index)
        engine.finish_round()
    return engine.estimate


def test_round_changes_estimate_only_when_it_finishes():
    engine = build_engine()
    before = engine.estimate.copy()
    engine.start_round(0)
    assert np.array_equal(engine.estimate, before)
    engine.finish_round()
    assert engine.estimate.std() < before.std() and engine.context.payload_bytes[0] > 0


def test_state_saved_during_a_round_includes_its_messages():
    engine, restored, expected = build_engine(), build_engine(), run_rounds(build_engine(), range(3))
    engine.start_round(0)
    restored.load_state(engine.save_state())
    engine.finish_round()
    assert np.array_equal(run_rounds(restored, [1, 2]), expected)
    assert np.array_equal(run_rounds(engine, [1, 2]), expected)
