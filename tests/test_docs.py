"""The examples in the README and the docs run unchanged, and their links resolve."""

import re
import shutil
import sys

import pytest

import qnet
from qnet.experiment.document import parse_yaml
from tests.launching import ROOT, run_process

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def list_code_blocks(language):
    return [
        pytest.param(text, id=f"{page.stem}-{number}")
        for page in PAGES
        for number, text in enumerate(
            re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)
        )
        if language != "yaml" or {"graph", "problem"} <= set(parse_yaml(text, page.name)[0])
    ]


@pytest.mark.parametrize("text", list_code_blocks("yaml"))
def test_yaml_example_runs(text, tmp_path):
    (tmp_path / "experiment.yaml").write_text(text)
    results = qnet.run(tmp_path / "experiment.yaml", tmp_path / "out", overrides={"run.iterations": 20})
    assert {result.status for result in (results.values() if isinstance(results, dict) else [results])} == {
        "complete"
    }


@pytest.mark.parametrize("text", list_code_blocks("python"))
def test_python_example_runs(text, tmp_path):
    shutil.copytree(ROOT / "topologies", tmp_path / "topologies")
    (tmp_path / "example.py").write_text(text)
    process = run_process([sys.executable, "example.py"], cwd=tmp_path)
    assert process.returncode == 0, process.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else [""]
        assert anchor in [
            re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
        ], anchor
