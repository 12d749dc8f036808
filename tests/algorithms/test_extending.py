"""The examples in docs/extending.md, loaded from a file, a module, an entry point and Python objects."""

import re
import runpy
import sys
import tomllib

import numpy as np
import pytest

import qnet
from qnet.algorithms.choco import Choco
from qnet.experiment.document import parse_yaml
from qnet.runner.launcher import build_launch_command
from tests.launching import ROOT, run_on_ranks, run_process, write_experiment

PAGE = (ROOT / "docs" / "extending.md").read_text(encoding="utf-8")
TASK = {
    "graph": {"kind": "ring", "agents": 4},
    "problem": {"kind": "average", "values": [[1, -2, 3]] * 4},
    "run": {"iterations": 200},
}


def list_blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


SOURCE = "\n".join(list_blocks("python"))
CONFIG = TASK | parse_yaml(*list_blocks("yaml"), "extending.md")[0]


@pytest.fixture
def source_path(tmp_path):
    (tmp_path / "my_methods.py").write_text(SOURCE, encoding="utf-8")
    return tmp_path / "my_methods.py"


def test_each_example_has_at_most_25_lines():
    assert [block.count("\n") <= 25 for block in list_blocks("python")] == [True] * 4


def test_entry_points_provide_short_names(tmp_path, monkeypatch):
    (tmp_path / "my_package.py").write_text(SOURCE, encoding="utf-8")
    metadata = tmp_path / "my_package-1.0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: my-package\nVersion: 1.0\n")
    groups = tomllib.loads(*list_blocks("toml"))["project"]["entry-points"]
    entries = [f"[{group}]\n{name} = {value}\n" for group in groups for name, value in groups[group].items()]
    (metadata / "entry_points.txt").write_text("".join(entries))
    monkeypatch.syspath_prepend(tmp_path)

    scheme = {"algorithm": {"kind": "gossip-sgd", "step": 0.1}, "code": {"kind": "signed", "width": 8}}
    result = qnet.run(TASK | scheme | {"quantizer": "ternary"}, tmp_path / "run")
    assert result.estimates[0] == pytest.approx(np.tile([1, -2, 3], (4, 1)), abs=1e-4)
    assert result.payload_bytes == 200 * 8 * (3 + 4)  # on 8 links, a byte an integer and a float32
    by_module = qnet.run(TASK | scheme | {"quantizer": "my_package:Ternary"}, tmp_path / "module")
    assert np.array_equal(by_module.estimates, result.estimates)


@pytest.mark.mpi
def test_file_kinds_give_equal_results_on_any_rank_count(source_path, tmp_path):
    single = qnet.run(write_experiment(CONFIG, tmp_path / "e.yaml"), tmp_path / "single")
    assert single.estimates[0] == pytest.approx(np.tile([1, -2, 3], (4, 1)), abs=0.4)  # sign steps oscillate
    assert single.payload_bytes == 200 * 8 * (3 + 4)
    assert np.array_equal(run_on_ranks(3, CONFIG, tmp_path / "ranks").estimates, single.estimates)


@pytest.mark.mpi
def test_instances_in_a_script_match_file_kinds_under_mpirun(source_path, tmp_path):
    scheme = "algorithm=GossipSgd(step=0.05), optimizer=SignSgd, quantizer=Ternary(), code=Signed(width=8)"
    script = tmp_path / "script.py"
    script.write_text(f"{SOURCE}\nimport qnet\nqnet.run(dict({TASK}, {scheme}), 'script')", encoding="utf-8")
    process = run_process([*build_launch_command(2), sys.executable, script], cwd=tmp_path)
    assert process.returncode == 0, process.stderr
    expected = qnet.run(write_experiment(CONFIG, tmp_path / "e.yaml"), tmp_path / "file")
    assert np.array_equal(qnet.load(tmp_path / "script").estimates, expected.estimates)


@pytest.mark.parametrize("section", ["algorithm", "optimizer", "quantizer", "code"])
def test_resume_is_exact_and_rejects_an_edited_file(section, source_path, tmp_path):
    file = write_experiment(TASK | {section: CONFIG[section]}, tmp_path / "e.yaml")
    qnet.run(file, tmp_path / "out", overrides={"run.iterations": 50})
    source_path.write_text(SOURCE.replace("0.9", "0.8"), encoding="utf-8")
    with pytest.raises(qnet.InputError, match=rf"has changed \({section}\.kind was edited"):
        qnet.run(file, tmp_path / "out", resume=True)
    source_path.write_text(SOURCE, encoding="utf-8")
    resumed = qnet.run(file, tmp_path / "out", resume=True)
    assert resumed.attempts[-1].ranks[0].header["start"] == 50
    assert np.array_equal(resumed.estimates, qnet.run(file, tmp_path / "uninterrupted").estimates)


def test_resume_rejects_an_instance_of_an_edited_class(source_path, tmp_path):
    def run_instance(iterations):
        algorithm = runpy.run_path(source_path)["GossipSgd"](step=0.05)
        overrides = {"run.iterations": iterations, "algorithm.mixing": 0.3}
        return qnet.run(TASK | {"algorithm": algorithm}, tmp_path / "out", overrides=overrides, resume=True)

    assert run_instance(10).experiment["algorithm"]["step"] == 0.05
    assert run_instance(20).iterations == 20
    source_path.write_text(SOURCE.replace("self.mixing) * w", "self.mixing) * phi"), encoding="utf-8")
    with pytest.raises(qnet.InputError, match=r"algorithm\.source"):
        run_instance(30)


def test_sweep_mixes_builtin_and_file_kinds(source_path, tmp_path):
    base = {"algorithm": {"kind": "choco", "damping": 0.5, "step": 0.1}}
    config = TASK | base | {"sweep": {"algorithm.kind": ["choco", "my_methods.py:GossipSgd"]}}
    results = qnet.run(write_experiment(config, tmp_path / "e.yaml"), tmp_path / "out")
    algorithms = [result.experiment["algorithm"] for result in results.values()]
    assert [(keys["step"], keys.get("damping")) for keys in algorithms] == [(0.1, 0.5), (0.1, None)]


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        ("missing.py:GossipSgd", "no module missing.py"),
        ("my_methods.py:GossipSGD", "has no 'GossipSGD'"),
        ("my_methods.py:Ternary", "not a subclass of qnet.algorithms.base.Algorithm"),
        ("my_methods.py", "expected module:name"),
    ],
)
def test_invalid_reference_names_the_cause(kind, message, source_path, tmp_path):
    with pytest.raises(qnet.InputError, match=rf"line \d+: algorithm: .*{message}"):
        qnet.run(write_experiment(TASK | {"algorithm": kind}, tmp_path / "e.yaml"), tmp_path / "out")


def test_classes_and_instances_work_in_cases_and_sweeps(source_path, tmp_path):
    classes = runpy.run_path(source_path)
    optimizers = [classes["SignSgd"](momentum=0.1), classes["SignSgd"]]
    config = TASK | {"cases": {"a": {"algorithm": classes["GossipSgd"]}}, "sweep": {"optimizer": optimizers}}
    results = qnet.run(config, tmp_path / "out")
    momenta = {name: result.experiment["optimizer"]["momentum"] for name, result in results.items()}
    assert momenta == {"a, optimizer=SignSgd momentum 0.1": 0.1, "a, optimizer=SignSgd": 0.9}


def test_null_cannot_replace_another_default(tmp_path):
    class Clipped(Choco):
        limit: float | None = 1.0

    with pytest.raises(qnet.InputError, match="'limit' cannot be null"):
        qnet.run(TASK | {"algorithm": {"kind": Clipped, "limit": None}}, tmp_path)
