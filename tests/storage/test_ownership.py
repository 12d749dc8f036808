"""qnet replaces and deletes only the files that it has recorded, and each case keeps its own results."""

import logging
import os
import shutil

import pytest

import qnet
from tests.launching import ROOT
from tests.results.support import invoke_cli
from tests.runner.experiments import BASE, assert_identical_results
from tests.storage.support import read_tree

USER_FILES = [
    "checkpoints/model.pt",
    "checkpoints/iteration-120.attempt-0.ranks-1/notes.txt",
    "checkpoints/iteration-60.attempt-0.ranks-1.backup/rank-0.npz",
    "ledgers/2026.xlsx",
    "ledgers/attempt-0000/notes.txt",
    "ledgers/attempt-0009/rank-00000.npy",
    "cases.json",
    "diverged.txt",
    "given-0123456789abcdef.npy",
    "report/notes.txt",
    ".replaced/notes.txt",
    ".failed",
]


def write_user_files(directory, names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text('{"a": "user"}')


@pytest.mark.parametrize("option", ["overwrite", "resume"])
def test_user_files_are_preserved(option, tmp_path):
    directory, overrides = tmp_path / "out", {"run.iterations": 200, "run.checkpoint_every": 20}
    qnet.run(BASE, directory)
    write_user_files(directory, USER_FILES)
    write_user_files(tmp_path, ["elsewhere/rank-0.npz"])
    (directory / "checkpoints/best").symlink_to(tmp_path / "elsewhere")
    (directory / "ledgers/dangling").symlink_to(tmp_path / "nowhere")
    qnet.run(BASE, directory, overrides=overrides, **{option: True})
    assert_identical_results(qnet.load(directory), qnet.run(BASE, tmp_path / "clean", overrides=overrides))
    assert all((directory / name).read_text() == '{"a": "user"}' for name in USER_FILES)
    assert (directory / "checkpoints/best/rank-0.npz").exists()
    assert (directory / "ledgers/dangling").is_symlink()


def test_user_files_in_a_format_1_directory_are_preserved(tmp_path):
    directory = shutil.copytree(ROOT / "tests/stored/format-1/run/learner", tmp_path / "out")
    names = [name for name in USER_FILES if "attempt-0009" not in name]
    write_user_files(directory, names)
    assert qnet.run(BASE, directory, overwrite=True).status == "complete"
    assert all((directory / name).exists() for name in names)


def test_a_linked_checkpoint_directory_stays_a_link(tmp_path):
    for name in ("scratch", "out"):
        (tmp_path / name).mkdir()
    (tmp_path / "out/checkpoints").symlink_to(tmp_path / "scratch")
    for iterations in (30, 40):
        qnet.run(BASE, tmp_path / "out", overrides={"run.iterations": iterations}, overwrite=True)
    assert (tmp_path / "out/checkpoints").is_symlink()
    assert os.listdir(tmp_path / "scratch") == ["iteration-40.attempt-0.ranks-1"]


@pytest.mark.parametrize("options", [{}, {"resume": True}, {"overwrite": True}])
@pytest.mark.parametrize(
    "name",
    [
        "b",
        "b/experiment.yaml",
        "b/run.qnet",
        "b/inventory.qnet",
        "b/diverged.txt",
        "b/ledgers",
        "b/checkpoints",
    ],
)
def test_case_does_not_overwrite_a_user_file(name, options, tmp_path):
    if options:
        qnet.run(BASE | {"cases": {"a": {}}}, tmp_path)
    write_user_files(tmp_path, [name])
    expected = read_tree(tmp_path)
    with pytest.raises(qnet.InputError, match=f"{name} would be overwritten"):
        qnet.run(BASE | {"cases": {"a": {}, "b": {}}}, tmp_path, **options)
    assert read_tree(tmp_path) == expected


def test_sweep_rejects_a_foreign_case_list_or_run(tmp_path):
    sweep = BASE | {"cases": {"a": {}}}
    qnet.run(BASE, tmp_path / "first/a")
    write_user_files(tmp_path / "second", ["cases.json"])
    for name, message in [("first", "results of another run"), ("second", "cases.json would be overwritten")]:
        with pytest.raises(qnet.InputError, match=message):
            qnet.run(sweep, tmp_path / name, overwrite=True)


def test_a_case_behind_a_symbolic_link_is_resumed_but_never_replaced(tmp_path):
    sweep, directory = BASE | {"cases": {"a": {}, "b": {}}}, tmp_path / "out"
    qnet.run(sweep, directory)
    (directory / "b").symlink_to((directory / "b").move(tmp_path / "archive"))
    assert qnet.run(sweep, directory, resume=True)["b"].status == "complete"
    expected = read_tree(tmp_path / "archive")
    with pytest.raises(qnet.InputError, match="symbolic link"):
        qnet.run(sweep, directory, overwrite=True)
    qnet.run(BASE | {"cases": {"a": {}}}, directory, overwrite=True)
    assert read_tree(tmp_path / "archive") == expected


def test_edited_report_file_is_never_replaced(tmp_path, capsys):
    qnet.run(BASE, tmp_path)
    assert invoke_cli("report", tmp_path) == 0
    write_user_files(tmp_path, ["report/runs.csv"])
    assert invoke_cli("report", tmp_path) == 2 and "runs.csv" in capsys.readouterr().err
    qnet.run(BASE, tmp_path, overwrite=True)
    assert os.listdir(tmp_path / "report") == ["runs.csv"]


def test_a_format_1_sweep_resumes_without_its_case_list(tmp_path):
    stored = ROOT / "tests/stored/format-1"
    directory = shutil.copytree(stored / "run", tmp_path / "out", ignore=shutil.ignore_patterns("cases.json"))
    results = qnet.run(stored / "experiment.yaml", directory, resume=True)
    assert [len(result.attempts) for result in results.values()] == [2, 2]


def test_load_logs_a_deleted_case_and_keeps_a_resumed_case_name(tmp_path, caplog):
    qnet.run(BASE | {"cases": {"a": {}, "b": {}}}, tmp_path)
    qnet.run(tmp_path / "a/experiment.yaml", tmp_path / "a", resume=True)
    shutil.rmtree(tmp_path / "b")
    assert list(qnet.load(tmp_path)) == ["a"]
    message = "cases not started, deleted or on other hosts: b"
    assert ("qnet.results.loading", logging.WARNING, message) in caplog.record_tuples


def test_a_symbolic_link_is_never_replaced(tmp_path):
    qnet.run(BASE, tmp_path / "out")
    (tmp_path / "out/experiment.yaml").move(tmp_path / "user.yaml")
    (tmp_path / "out/experiment.yaml").symlink_to(tmp_path / "user.yaml")
    with pytest.raises(qnet.InputError, match="would be overwritten"):
        qnet.run(BASE, tmp_path / "out", overwrite=True)


@pytest.mark.parametrize("names", [["a b", "a/b", "A b"], ["x" * 60 + suffix for suffix in "123"]])
def test_cases_keep_their_results_in_any_order(names, tmp_path):
    def run_cases(selection, directory, iterations):
        cases = {name: {"run.seed": names.index(name)} for name in selection}
        return qnet.run(
            BASE | {"cases": cases}, directory, overrides={"run.iterations": iterations}, resume=True
        )

    expected = run_cases(names, tmp_path / "at-once", 30)
    run_cases(names[:2], tmp_path / "out", 10)
    assert run_cases(names[2:], tmp_path / "out", 10).keys() == set(names)
    for name, result in run_cases(names[::-1], tmp_path / "out", 30).items():
        assert_identical_results(result, expected[name])
        assert result.attempts[-1].ranks[0].header["start"] == 10


@pytest.mark.parametrize("cases", [{"": {}}, {"a": {}, " ": {}}])
def test_empty_case_name_is_rejected(cases, tmp_path):
    with pytest.raises(qnet.InputError, match="empty name"):
        qnet.run(BASE | {"cases": cases}, tmp_path)


@pytest.mark.parametrize(("file_list", "is_replaced"), [('["report.html"]', True), ("", False)])
def test_a_format_1_report_is_replaced_if_its_list_is_readable(file_list, is_replaced, tmp_path, capsys):
    qnet.run(BASE, tmp_path)
    write_user_files(tmp_path, ["report/report.html"])
    (tmp_path / "report/.qnet-report").write_text(file_list)
    assert invoke_cli("report", tmp_path) == (0 if is_replaced else 2)
    assert ("user" not in (tmp_path / "report/report.html").read_text()[:20]) == is_replaced
    assert (".qnet-report" in capsys.readouterr().err) != is_replaced
    assert qnet.run(BASE, tmp_path, overwrite=True).status == "complete"
