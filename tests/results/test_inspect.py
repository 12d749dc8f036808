import numpy as np
import pytest

import qnet
from qnet.core.errors import InputError
from qnet.results.captures import decode_captured
from qnet.results.ledgers import RankLedger
from tests.launching import run_qnet

# With two agents, no noise and equal initial estimates, an agent's first message is step · its value.
TWO_AGENTS = {
    "graph": {"edges": [["a", "b"]]},
    "problem": {"kind": "average", "values": [[8, -4, 0], [1, 2, 3]]},
    "algorithm": {"kind": "diffusion", "step": 0.25},
    "run": {"iterations": 3},
}


def test_inspect_prints_every_decoding_stage(cli, tmp_path):
    qnet.run(TWO_AGENTS | {"quantizer": {"kind": "anq", "eta": 0.5}}, tmp_path)
    stages = dict(line.split(maxsplit=1) for line in cli("inspect", tmp_path, "--agent", "a").splitlines())
    assert stages["bytes"] == qnet.encode([2, -1, 0]).tobytes().hex(" ")
    assert (stages["symbols"], stages["integers"], stages["values"]) == ("11# 2# #", "2 -1 0", "2 -1 0")


def test_inspect_prints_adaptive_spacing(cli, tmp_path):
    qnet.run(TWO_AGENTS | {"quantizer": {"kind": "anq", "eta": "adaptive"}}, tmp_path)
    for round_, has_header in [(0, True), (1, False)]:
        output = cli("inspect", tmp_path, "--agent", "a", "--round", round_)
        stages = dict(line.split(maxsplit=1) for line in output.splitlines())
        integers, values = (np.array(stages[name].split(), float) for name in ("integers", "values"))
        assert stages["bytes"].startswith("f5") == has_header and integers.any()
        assert values == pytest.approx(integers * float(stages["spacing"]), rel=1e-5)  # six digits are shown


@pytest.mark.parametrize(
    "scheme",
    [
        {"quantizer": {"kind": "dithered", "width": 0.3}, "code": "adaptive"},
        {"quantizer": {"kind": "anq", "eta": "adaptive"}},
        {"quantizer": {"kind": "qsgd", "levels": 4096}, "code": "elias"},
        {"quantizer": {"kind": "none", "precision": "float32"}},
    ],
    ids=lambda scheme: scheme["quantizer"]["kind"],
)
def test_decoded_messages_sum_to_the_estimate(scheme, tmp_path):
    """Neighbours' copies are sums of messages, and with a mixing of 1 the estimate is their mean."""
    result = qnet.run(TWO_AGENTS | scheme, tmp_path, overrides={"algorithm.mixing": 1, "run.seed": 5})
    messages = [decode_captured(result, agent, round_)[0] for agent in "ab" for round_ in range(3)]
    assert sum(len(message.data) for message in messages) == result.payload_bytes
    message_sum = sum(message.values for message in messages)
    np.testing.assert_allclose(message_sum / 2, result.estimates[0, 0], rtol=1e-12)


def test_inspect_explains_missing_captures(cli, ring, sweep, tmp_path):
    assert "no such agent" in cli("inspect", ring.path, "--agent", "x", status=2)
    assert "round 0, 1, 2" in cli("inspect", ring.path, "--round", 3, status=2)
    assert str(sweep / "floats") in cli("inspect", sweep, status=2)
    qnet.run(TWO_AGENTS, tmp_path, overrides={"run.capture": 0})
    assert "run.capture" in cli("inspect", tmp_path, status=2)


@pytest.mark.parametrize(
    ("section", "base", "keys"),
    [("quantizer", "qnet.quantizers.anq.Anq", {"eta": 0.5}), ("code", "qnet.codes.elias.Elias", {})],
)
def test_inspect_imports_user_code_only_with_run_code(section, base, keys, tmp_path):
    """The commands run in new processes, since this one has already imported the user's file."""
    module, _, name = base.rpartition(".")
    (tmp_path / "user.py").write_text(
        f"from {module} import {name}\nopen(__file__ + '.ran', 'w').close()\nclass Custom({name}): pass\n"
    )
    config = TWO_AGENTS | {"quantizer": {"kind": "anq", "eta": 0.5}}
    qnet.run(config | {section: {"kind": f"{tmp_path}/user.py:Custom", **keys}}, tmp_path / "out")
    (marker := tmp_path / "user.py.ran").unlink()

    refused = run_qnet("inspect", tmp_path / "out")
    assert (refused.returncode, "--run-code" in refused.stderr, marker.exists()) == (2, True, False)
    accepted = run_qnet("inspect", tmp_path / "out", "--run-code")
    assert (accepted.returncode, marker.exists()) == (0, True), accepted.stderr
    assert "integers  2 -1 0" in accepted.stdout


@pytest.mark.parametrize("wrappers", [[], ["top-k"], ["per-segment", "top-k"]], ids=str)
def test_inspect_refuses_user_kind_given_as_bare_string(wrappers, tmp_path, monkeypatch):
    (tmp_path / "user.py").write_text("open(__file__ + '.ran', 'w').close()\n")
    section = f"{tmp_path}/user.py:Custom"
    for kind in reversed(wrappers):
        section = {"kind": kind, "then": section}
    result, read_records = qnet.run(TWO_AGENTS, tmp_path / "out"), RankLedger.read_records
    monkeypatch.setattr(
        RankLedger,
        "read_records",
        lambda *args: [record | {"quantizer": section} for record in read_records(*args)],
    )
    with pytest.raises(InputError, match="--run-code"):
        decode_captured(result)
    assert not (tmp_path / "user.py.ran").exists()
