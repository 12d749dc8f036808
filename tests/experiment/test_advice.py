"""Settings that are valid but probably unintended produce a warning."""

import pytest

from qnet.experiment.advice import collect_warnings
from qnet.experiment.cases import expand_cases
from qnet.experiment.document import Document
from qnet.experiment.plan import build_plan

STAR = {"graph": {"kind": "star", "agents": 3}}
TOY_PROBLEM = {"kind": "gaussian", "data": {"kind": "gaussian-toy", "clients": 2, "dim": 2}}


def get_warnings(keys):
    document = Document(keys)
    return " ".join(collect_warnings(build_plan(document, *expand_cases(document, {}))))


@pytest.mark.parametrize(
    ("label", "other_label", "is_similar"),
    [
        ("Brest", "BREST", True),
        ("Brest", "Brest.", True),
        ("\ufb01eld", "field", True),
        ("1.1", "1.10", False),
        (1, 1.0, True),
        ("Brest", "Brest 2", False),
        (1, 10, False),
    ],
)
def test_warns_about_similar_labels(label, other_label, is_similar):
    warning_text = get_warnings(
        {"graph": {"edges": [[label, "hub"], [other_label, "hub"]]}, "problem": "average"}
    )
    assert ("spell them alike" in warning_text) == is_similar


def test_warns_about_time_column_used_as_feature(tmp_path):
    (tmp_path / "readings.csv").write_text("agent,hour,kelvin\n0,0,279\n1,0,280\n2,0,283\n")
    problem = {"kind": "average", "data": str(tmp_path / "readings.csv")}
    assert "'hour' counts as a feature" in get_warnings(STAR | {"problem": problem})
    assert not get_warnings(STAR | {"problem": problem | {"columns": ["hour", "kelvin"]}})


def test_warns_when_optimiser_ignores_prior():
    problem = {"kind": "logistic", "data": "logistic-toy", "prior_precision": 1}
    assert "prior_precision" in get_warnings(STAR | {"problem": problem})
    assert not get_warnings(STAR | {"problem": problem, "algorithm": "qlsd"})


def test_warns_when_burn_in_covers_all_iterations():
    assert "no draw" in get_warnings(
        STAR | {"problem": TOY_PROBLEM, "algorithm": {"kind": "qlsd", "burn_in": 1000}}
    )
    assert not get_warnings(STAR | {"problem": TOY_PROBLEM, "algorithm": {"kind": "qlsd", "burn_in": 999}})
