"""Expansion of cases and sweeps, overrides, and the output of `qnet check`."""

import pytest

import qnet
from qnet.experiment.cases import apply_overrides, expand_cases, parse_overrides
from qnet.experiment.document import Document
from tests.launching import ROOT, run_qnet

BASE_CONFIG = {
    "graph": {"kind": "ring", "agents": 3},
    "problem": {"kind": "average"},
    "algorithm": {"step": 0.1},
    "quantizer": {"omega": 0.2},
    "run": {"iterations": 10},
}


def test_cases_combine_with_sweep_and_overrides_take_precedence():
    keys = BASE_CONFIG | {
        "cases": {"a": None, "b": {"run.seed": 5}},
        "sweep": {"algorithm.step": [1, 2], "run.repeats": [3]},
    }
    cases = expand_cases(Document(keys), {"run.repeats": 7})
    assert [case.name for case in cases] == [
        f"{name}, algorithm.step={step}" for name in "ab" for step in (1, 2)
    ]
    assert cases[3].keys["run"] == {"iterations": 10, "seed": 5, "repeats": 7}
    assert cases[3].keys["algorithm"] == {"step": 2}


@pytest.mark.parametrize(
    ("overrides", "section", "expected"),
    [
        ({"quantizer.kind": "none"}, "quantizer", {"kind": "none"}),
        ({"quantizer": "qsgd"}, "quantizer", {"kind": "qsgd"}),
        ({"quantizer.eta": 1}, "quantizer", {"omega": 0.2, "eta": 1}),
        ({"algorithm": {"kind": "choco"}}, "algorithm", {"kind": "choco", "step": 0.1}),
        ({"graph.file": "links.csv"}, "graph", {"file": "links.csv"}),
        ({"graph.kind": "star"}, "graph", {"kind": "star", "agents": 3}),
        ({"quantizer.omega": None}, "quantizer", {}),
    ],
)
def test_changing_kind_drops_unsupported_keys(overrides, section, expected):
    assert apply_overrides(BASE_CONFIG, overrides)[section] == expected


def test_override_values_are_parsed_as_yaml():
    assert parse_overrides(["a.b=1e-3", "c={d: NO}"]) == {"a.b": 0.001, "c": {"d": "NO"}}
    with pytest.raises(qnet.InputError, match="KEY=VALUE"):
        parse_overrides(["algorithm.step"])
    with pytest.raises(qnet.InputError, match="KEY=VALUE"):
        parse_overrides(["algorithm.step="])


def test_case_names_are_preserved_and_map_to_distinct_subdirectories(tmp_path):
    names = ["../up", "A b", "a/b", "ledgers", "..", "cases.json"]
    results = qnet.run(BASE_CONFIG | {"cases": dict.fromkeys(names)}, tmp_path / "out")
    assert list(results) == names
    assert len({result.path for result in results.values()}) == len(names)
    assert all(
        result.path.parent == tmp_path / "out" and result.status == "complete" for result in results.values()
    )


def test_check_prints_plan():
    output = run_qnet("check", ROOT / "topologies" / "reference" / "experiment.yaml").stdout
    assert all(
        expected in output for expected in ("50 agents, 332 links", "0, 1, 2", "0.9219", "-33.31 dB", "MiB")
    )


def test_check_warns_about_slow_mixing():
    ring = ROOT / "topologies" / "ring.yaml"
    assert "warning" not in run_qnet("check", ring).stdout
    assert "so near 1" in run_qnet("check", ring, "--set", "graph.agents=200").stdout
