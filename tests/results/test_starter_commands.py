"""Tests the commands `qnet new`, `qnet schema` and `qnet examples`."""

import json
import os
import sys
import zipfile

import pytest
from jsonschema import Draft7Validator

import qnet
from qnet.core.kinds import Kind
from qnet.experiment.document import Document
from qnet.experiment.schema import build_schema
from tests.launching import ROOT, run_process
from tests.results.support import RING

EXAMPLES = sorted((ROOT / "topologies").rglob("*.yaml"))


@pytest.fixture(scope="module")
def validator():
    return Draft7Validator(build_schema())


def test_schema_lists_every_kind_with_descriptions(cli):
    schema = json.loads(cli("schema"))
    Draft7Validator.check_schema(schema)
    for family in Kind.__subclasses__():
        kind = schema["definitions"][family.__name__]["properties"]["kind"]
        names = kind["anyOf"][0] if family.is_extensible() else kind  # the other form is `file.py:Class`
        assert names["enum"] == sorted(family.list_kinds())
    assert "growth rate" in schema["definitions"]["Anq"]["properties"]["omega"]["description"]
    assert "Monte-Carlo" in schema["properties"]["sweep"]["properties"]["run.repeats"]["description"]


@pytest.mark.parametrize("file", EXAMPLES, ids=lambda file: file.stem)
def test_schema_accepts_examples(validator, file):
    validator.validate(Document.from_file(file).keys)


@pytest.mark.parametrize(
    "overrides",
    [
        {"quantizer": "none", "problem": "model:build"},
        {"problem": {"kind": "softmax", "data": "rows.csv", "columns": "x", "classes": 10}},
        {"graph": {"kind": "ring"}, "sweep": {"graph.agents": [4, 8], "algorithm.schedule.every": [1]}},
        {"cases": {"same": None, "other": {"algorithm": {"step": None}, "quantizer.kind": "qsgd"}}},
    ],
)
def test_schema_accepts_shorthand_forms(validator, overrides):
    validator.validate(RING | overrides)


@pytest.mark.parametrize(
    "overrides",
    [
        {"quantiser": "none"},
        {"quantizer": "nothing"},
        {"quantizer": {"kind": "qsgd", "omega": 1}},
        {"graph": {"kind": "ring"}},
        {"graph": {"agents": 4}},
        {"algorithm": {"step": -1}},
        {"code": {"base": 1}},
        {"run": {"iterations": "many"}},
        {"sweep": {"algorithm.step": 0.1}},
        {"sweep": {"algorithm.stepp": [0.1]}},
        {"cases": {"a": {"run.repeats": 0}}},
        {"cases": {"a": {"quantizer.kind": "nothing"}}},
    ],
)
def test_schema_and_models_both_reject_invalid_experiments(validator, overrides, tmp_path):
    assert not validator.is_valid(RING | overrides)
    with pytest.raises(qnet.InputError):
        qnet.run(RING | overrides, tmp_path)


def test_new_writes_a_runnable_starter_and_never_overwrites(cli, tmp_path):
    file = tmp_path / "new" / "custom.yaml"
    cli("new", file)
    starter = file.read_text()
    schema = json.loads(file.with_name(starter.splitlines()[0].partition("$schema=")[2]).read_text())
    Draft7Validator(schema).validate(Document.from_file(file).keys)
    assert qnet.run(file, tmp_path / "out").summary()["warnings"] == []

    active, _, commented = starter.replace("# optimizer:", "optimizer:").partition("# cases:")
    file.write_text(edited := active + "cases:" + commented.replace("\n# ", "\n"))
    assert cli("check", file).count("predicted MSD") == 4
    assert "exists" in cli("new", file, status=2) and file.read_text() == edited


def test_examples_lists_and_copies_without_overwriting(cli, tmp_path):
    assert "A dozen agents" in cli("examples")
    cli("examples", "--copy", tmp_path)
    assert len(list(tmp_path.rglob("*.yaml"))) == len(EXAMPLES)
    assert "would be overwritten" in cli("examples", "--copy", tmp_path, status=2)


def test_wheel_includes_examples_and_templates(tmp_path):
    build = run_process([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT)
    assert build.returncode == 0, build.stderr
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
        assert {"qnet/report/templates/page.html", "qnet/cli/starter.yaml"} < set(wheel.namelist())
    process_options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(tmp_path / "site")}}
    stdout = run_process([sys.executable, "-m", "qnet", "examples"], **process_options).stdout
    assert str(tmp_path / "site/qnet/topologies/ring.yaml") in stdout
    assert (tmp_path / "site/qnet/topologies/reference/weights.csv").is_file()
