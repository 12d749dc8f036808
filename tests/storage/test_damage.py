"""Damage to any stored file gives either the right result or a message that names the file."""

import random
import shutil

import pytest

import qnet
from tests.launching import ROOT
from tests.results.support import invoke_cli
from tests.storage.support import FEATURES, build_experiment, load_summary, read_tree, summarize_results

SWEEP = build_experiment(cases={"a": {}, "b": {"algorithm": "sgld", "algorithm.step": 1e-3}})
FORMAT_1 = ROOT / "tests/stored/format-1"


def flip_bit(path, generator):
    content = bytearray(path.read_bytes())
    content[generator.randrange(len(content))] ^= 1 << generator.randrange(8)
    path.write_bytes(content)


def truncate_file(path, generator):
    path.write_bytes(path.read_bytes()[: generator.randrange(path.stat().st_size)])


def delete_file(path, generator):
    path.unlink()


def load_summary_or_faults(directory):
    """The summary, if every run is complete, and otherwise the messages."""
    try:
        results = qnet.load(directory)
    except qnet.InputError as error:
        return str(error)
    runs = results.values() if isinstance(results, dict) else [results]
    if all(run.status == "complete" for run in runs):
        return summarize_results(results)
    return " ".join(fault for run in runs for fault in run.faults)


@pytest.fixture(scope="module", params=[build_experiment(), SWEEP], ids=["single", "sweep"])
def stored_run(request, tmp_path_factory):
    """An experiment, a directory with two attempts at it, and its results at 20 and at 30 iterations."""
    config, directory = request.param, tmp_path_factory.mktemp("stored")
    qnet.run(config, directory, overrides={"run.iterations": 10})
    results = qnet.run(config, directory, resume=True)
    longer = qnet.run(config, tmp_path_factory.mktemp("longer"), overrides={"run.iterations": 30})
    return config, directory, summarize_results(results), summarize_results(longer)


@pytest.mark.parametrize("damage", [flip_bit, truncate_file, delete_file])
def test_damage_to_each_file_is_reported_or_has_no_effect(stored_run, damage, tmp_path, caplog):
    config, original, expected, expected_longer = stored_run
    generator, names = random.Random(damage.__name__), list(read_tree(original))
    assert {name.rpartition(".")[2] for name in names} == {"qnet", "yaml", "json", "npy", "npz"}
    for index, name in enumerate(names):
        directory = shutil.copytree(original, tmp_path / str(index))
        path = directory / name
        damage(path, generator)
        loaded = load_summary_or_faults(directory)
        assert loaded == expected or str(path) in loaded, name
        is_superseded = "attempt-0000" in name  # and so is not read, or not to its end
        assert loaded != expected or damage is delete_file or is_superseded, name

        try:
            qnet.run(config, directory, overrides={"run.iterations": 30}, resume=True)
        except qnet.InputError as error:
            assert str(path) in str(error), name
        else:
            resumed = load_summary_or_faults(directory)
            assert resumed == expected_longer or str(path) in resumed, name


@pytest.mark.parametrize("damage", [flip_bit, truncate_file, delete_file])
def test_damage_to_format_1_is_reported_or_has_no_effect(damage, tmp_path):
    generator, expected = random.Random(damage.__name__), load_summary(FORMAT_1 / "run")
    for index, name in enumerate(read_tree(FORMAT_1 / "run")):
        if damage is flip_bit and name.endswith(".npy"):
            continue  # format 1 has no checksum of the estimates
        directory = shutil.copytree(FORMAT_1 / "run", tmp_path / str(index))
        damage(directory / name, generator)
        loaded = load_summary_or_faults(directory)
        assert loaded == expected or name.rpartition("/")[2] in loaded, name


def test_bit_flip_in_any_byte_of_a_format_1_case_list_is_detected(tmp_path):
    directory, generator = shutil.copytree(FORMAT_1 / "run", tmp_path / "run"), random.Random(0)
    content = (directory / "cases.json").read_bytes()
    for index in range(len(content)):
        damaged = bytearray(content)
        damaged[index] ^= 1 << generator.randrange(8)
        (directory / "cases.json").write_bytes(damaged)
        assert "cases.json is damaged" in load_summary_or_faults(directory)


def test_ledger_truncated_at_a_record_boundary_is_reported(tmp_path):
    qnet.run(build_experiment(), tmp_path)
    (ledger,) = tmp_path.glob("ledgers/*/*.qnet")
    content = ledger.read_bytes()
    ledger.write_bytes(content[: content.rindex(b"\xa6record\xa3end") - 13])
    result = qnet.load(tmp_path)
    assert result.status == "interrupted" and result.faults == [
        f"no end record, so a rank was killed or its ledger truncated: {ledger}"
    ]


def test_resume_falls_back_from_a_damaged_checkpoint(tmp_path, caplog):
    config, directory, longer = build_experiment(), tmp_path / "out", {"run.iterations": 30}
    qnet.run(config, directory)
    (latest,) = directory.glob("checkpoints/iteration-20.*/*")
    flip_bit(latest, random.Random(0))
    result = qnet.run(config, directory, overrides=longer, resume=True)
    assert f"{latest} is damaged" in caplog.text
    assert result.attempts[-1].ranks[0].header["start"] == 10
    assert load_summary(directory) == summarize_results(
        qnet.run(config, tmp_path / "intact", overrides=longer)
    )


def test_stored_experiment_rejects_a_damaged_input(tmp_path):
    qnet.run(build_experiment(), tmp_path / "out")
    (path,) = (tmp_path / "out").glob("given-*")
    path.write_bytes(path.read_bytes().replace(FEATURES[-1].tobytes(), FEATURES[0].tobytes()))
    with pytest.raises(qnet.InputError, match=f"{path.name} is damaged"):
        qnet.run(tmp_path / "out/experiment.yaml", tmp_path / "again")


@pytest.mark.parametrize("name", ["run.qnet", "inventory.qnet", "ledgers/attempt-0000/rank-00000.qnet"])
def test_a_damaged_run_can_be_overwritten(name, tmp_path):
    expected = summarize_results(qnet.run(build_experiment(), tmp_path))
    (tmp_path / name).write_bytes(b"")
    assert invoke_cli("report", tmp_path, "--json") in (0, 2)
    qnet.run(build_experiment(), tmp_path, overwrite=True)
    assert load_summary(tmp_path) == expected
