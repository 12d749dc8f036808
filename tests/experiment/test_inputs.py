"""Variants of an experiment file yield the reference result, or one error message that names the cause."""

import numpy as np
import pytest

import qnet
from qnet.experiment.document import Document, dump_yaml, parse_yaml
from tests.launching import ROOT, run_qnet

INPUTS = ROOT / "tests" / "inputs"
VALID_YAML = (INPUTS / "clean.yaml").read_text()


def get_input_error(text, tmp_path, **options):
    """Run the experiment `text`, and return the message of the InputError that precedes any output."""
    file = tmp_path / "experiment.yaml"
    file.write_bytes(text if isinstance(text, bytes) else text.encode())
    with pytest.raises(qnet.InputError) as error:
        qnet.run(file, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()
    return str(error.value)


@pytest.mark.parametrize(
    "text",
    [
        (INPUTS / "exponents.yaml").read_bytes(),
        (INPUTS / "windows.yaml").read_bytes(),
        VALID_YAML.encode("utf-16"),
        VALID_YAML.replace("0.001", "'0.001'").encode(),
        ("---\n" + VALID_YAML + "quantizer:\ncode: terminator\nsubspace:\n").encode(),
        VALID_YAML.replace("100", "1e2").replace("\n", "\r").encode(),
    ],
    ids=["exponents", "windows", "utf-16", "quoted", "empty sections", "old mac"],
)
def test_equivalent_yaml_yields_same_result(text, tmp_path):
    (tmp_path / "variant.yaml").write_bytes(text)
    expected = qnet.run(INPUTS / "clean.yaml", tmp_path / "a")
    actual = qnet.run(tmp_path / "variant.yaml", tmp_path / "b")
    assert np.array_equal(expected.estimates, actual.estimates)
    assert expected.payload_bytes == actual.payload_bytes > 0


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("repeated-key", ["'run'", "line 5"]),
        ("misspelt-key", ["quantiser", "did you mean 'quantizer'", "line 5"]),
        ("two-islands", ["0, 1", "2, 3"]),
        ("tied-eigenvalues", ["rank 2", "1", "3"]),
    ],
)
def test_invalid_input_exits_with_status_2_and_one_line(name, expected, tmp_path):
    process = run_qnet("run", INPUTS / f"{name}.yaml", "--out", tmp_path / "out")
    assert process.returncode == 2
    (line,) = process.stderr.splitlines()
    assert all(phrase in line for phrase in [f"{name}.yaml", *expected]), line
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "expected keys"),
        ("- 1\n- 2", "expected keys"),
        (VALID_YAML.replace("0.001", "0,001"), "decimals with a point"),
        (VALID_YAML.replace("100", "10,000"), "thousands without commas"),
        (VALID_YAML.replace("kind: ring", "kind:ring"), "line 1: write 'kind:ring' as key: value"),
        (VALID_YAML.replace("step: ", "step="), "line 3: write 'step=0.001' as key: value"),
        (VALID_YAML + "code:\n  kind:\u00a0terminator\n  base: 2", "plain space"),
        (f"```yaml\n{VALID_YAML}```", "remove any ```"),
        (VALID_YAML + "repeats: 5", "put it under run"),
        (VALID_YAML + "step: 0.1", "put it under algorithm"),
        (VALID_YAML + "quantizer: {levels: 4}", "a kind that has it: qsgd"),
        (VALID_YAML.replace("0.001", "-1"), "line 3: algorithm.step: should be greater than 0"),
        (VALID_YAML.replace("0.001", ".nan"), "finite"),
        (VALID_YAML.replace("100", "true"), "not true or false"),
        (VALID_YAML.replace("100", "2.5"), "run.iterations"),
        (VALID_YAML.replace("diffusion", "difusion"), "did you mean 'diffusion'"),
        (VALID_YAML.replace("step", "setp"), "line 3: algorithm.setp: unknown key; did you mean 'step'"),
        (VALID_YAML.replace("run: {iterations: 100, seed: 1}", "run:\n\titerations: 5"), "not tabs"),
        (VALID_YAML.replace("run: {iterations: 100, seed: 1}", "run: 5"), "group of keys"),
        (VALID_YAML.split("\n", 1)[1], "graph: this key is required"),
        (VALID_YAML + "code: !!python/object/apply:os.getcwd []", "line 5"),
        (VALID_YAML + "code: {kind: terminator, base: 1}", "code.base"),
        (VALID_YAML + "---\n" + VALID_YAML, "single document"),
        (VALID_YAML + "sweep: {algorithm.step: 3}", "expected lists"),
        (VALID_YAML + "cases: {valid: {}, bad: {algorithm.step: 0}}", "case 'bad'"),
        (VALID_YAML + "quantizer: sign", "choco"),
        (VALID_YAML + "subspace: {kind: smooth, rank: 3, hops: 2}\noutages: {probability: 0.1}", "consensus"),
        (VALID_YAML + "outages: {cycle: [[[0, 1]], [[0, 2]]]}", "0 – 2 is not in the graph"),
        ((VALID_YAML + "# Zürich\n").encode("cp1252"), "UTF-8"),
    ],
)
def test_error_message_names_cause(text, expected, tmp_path):
    assert expected in get_input_error(text, tmp_path)


@pytest.mark.parametrize(
    "text",
    [
        "graph: " + "[" * 100_000,
        "a0: &a0 [x, x]\n" + "".join(f"a{k + 1}: &a{k + 1} [*a{k}, *a{k}]\n" for k in range(60)),
        "#" * 17 * 2**20,
        VALID_YAML + f"sweep: {{run.seed: {list(range(200))}, graph.agents: {list(range(200))}}}",
    ],
    ids=["deep", "aliases", "long", "cases"],
)
def test_input_exceeding_limit_is_rejected(text, tmp_path):
    assert "limit" in get_input_error(text, tmp_path)


def test_run_exceeding_memory_is_rejected(tmp_path):
    assert "GiB" in get_input_error(
        VALID_YAML, tmp_path, overrides={"problem.dim": 10**6, "run.repeats": 10**5}
    )


def test_invalid_override_error_has_no_line_number(tmp_path):
    assert "experiment.yaml: algorithm.step:" in get_input_error(
        VALID_YAML, tmp_path, overrides={"algorithm.step": -1}
    )


def test_recursive_alias_is_rejected(tmp_path):
    assert "alias" in get_input_error("graph: &a [*a]", tmp_path)


@pytest.mark.parametrize("quantizer", ["anq", "none"])
def test_divergence_error_names_agent_iteration_and_step(quantizer, tmp_path):
    process = run_qnet(
        "run", INPUTS / "diverges.yaml", "--out", tmp_path, "--set", f"quantizer.kind={quantizer}"
    )
    assert process.returncode == 1
    assert all(phrase in process.stderr for phrase in ("agent", "iteration", "algorithm.step")), (
        process.stderr
    )
    result = qnet.load(tmp_path)
    assert result.status == "failed" and 0 < result.iterations < 200 and result.payload_bytes > 0


def test_agents_are_in_label_order(tmp_path):
    result = qnet.run(INPUTS / "label-order.yaml", tmp_path)
    assert result.labels == ["0", "1", "2", "10"]
    pairs = {(edge["from"], edge["to"]) for edge in result.summary()["edges"]}
    assert pairs == {(0, 2), (2, 0), (2, 10), (10, 2), (10, 1), (1, 10)}
    assert np.allclose(result.estimates, 13 / 4, atol=0.3)


def test_country_code_is_not_parsed_as_boolean(tmp_path):
    result = qnet.run(INPUTS / "country-codes.yaml", tmp_path / "a")
    assert result.labels == ["DK", "NO", "SE"]
    rerun = qnet.run(tmp_path / "a" / "experiment.yaml", tmp_path / "b")
    assert rerun.labels == result.labels and np.array_equal(rerun.estimates, result.estimates)


def test_dumped_yaml_round_trips():
    keys = {
        "texts": ["NO", "1e3", "007", "null", "1_000", "a: b", ""],
        "numbers": [1e-7, 1e22, 5, -0.5, True],
    }
    assert parse_yaml(dump_yaml(keys), "dumped")[0] == keys


def test_missing_file_error_names_file(tmp_path):
    with pytest.raises(qnet.InputError, match=r"absent\.yaml"):
        Document.from_file(tmp_path / "absent.yaml")
