"""`broadcast_bytes` counts what an agent sends to several neighbours once."""

import shutil

import numpy as np
import pytest

import qnet
from qnet.comm.routing import FROM, ORIGIN
from qnet.results.measured_traffic import sum_broadcast_bytes
from tests.launching import ROOT
from tests.runner.experiments import BASE, RELAYED

FLOATS = BASE | {"quantizer": "none"}
MESSAGE_BYTES, ROUND_COUNT, REPEAT_COUNT = 7 * 8, 120, 2


def run_case(config, overrides, output_directory):
    return qnet.run(config | {"cases": {"only": overrides}}, output_directory)["only"]


def test_ring_halves_the_payload_and_matches_the_rule_for_old_ledgers(tmp_path):
    result = qnet.run(BASE, tmp_path)
    assert 2 * result.broadcast_bytes == result.payload_bytes > 0
    result.ledgers[0].broadcast_bytes = None
    assert 2 * sum_broadcast_bytes(result) == result.payload_bytes


def test_each_relay_transmits_a_message_once(tmp_path):
    result = run_case(FLOATS, RELAYED, tmp_path)
    transmission_count = len(np.unique(result.manifest["routes"][:, [ORIGIN, FROM]], axis=0))
    assert transmission_count > 5
    assert result.broadcast_bytes == transmission_count * MESSAGE_BYTES * ROUND_COUNT * REPEAT_COUNT


def test_links_that_reopen_together_share_their_replays(tmp_path):
    outages = {"cycle": [[[0, 1], [0, 2]], [[0, 3]]]}
    result = run_case(FLOATS, {"graph": {"kind": "star", "agents": 4}, "outages": outages}, tmp_path)
    # Agents 1 and 2 are last reached in round 118, and agent 3 in round 119. Each link is used both ways.
    hub_count, leaf_count = 119 + 120, 119 + 119 + 120
    assert result.broadcast_bytes == (hub_count + leaf_count) * MESSAGE_BYTES * REPEAT_COUNT


def test_setup_result_is_broadcast_and_counted_once_after_a_resume(tmp_path):
    data = {"kind": "logistic-toy", "rows": 60, "features": 3}
    config = FLOATS | {"graph": {"kind": "star", "agents": 4}, "problem": {"kind": "logistic", "data": data}}
    qnet.run(config, tmp_path, overrides={"run.iterations": 7})
    result = qnet.run(config, tmp_path, resume=True)
    # In the set-up and in the loop, six links carry four distinct messages.
    assert result.summary()["setup_bytes"] > 0
    assert 6 * result.broadcast_bytes == 4 * result.payload_bytes


def test_sampler_broadcasts_its_downlink(tmp_path):
    problem = {"kind": "logistic", "data": {"kind": "logistic-toy", "rows": 60, "features": 3}}
    sections = {"graph": {"kind": "star", "agents": 4}, "algorithm": {"kind": "qlsd", "step": 0.002}}
    result = qnet.run(sections | {"problem": problem, "run": {"iterations": 20}}, tmp_path)
    is_downlink, byte_counts = result.manifest["links"][:, 0] == 0, result.link_traffic[1]
    assert result.broadcast_bytes == byte_counts[~is_downlink].sum() + byte_counts[is_downlink].max()


@pytest.mark.parametrize("stored", sorted((ROOT / "tests/stored").iterdir())[:4], ids=lambda path: path.name)
def test_old_formats_have_no_measurement(stored, tmp_path):
    summary = qnet.load(shutil.copytree(stored / "run", tmp_path / "run"))["sampler"].summary()
    assert (summary["broadcast_bytes"], summary["measured_wire_bytes"]) == (None, None)
    assert "before format 5" in summary["measured_wire_note"]
