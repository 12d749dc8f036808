"""`make` builds its environment with the version in .python-version, whatever `python3` is."""

import os
import shutil

import pytest

from tests.launching import ROOT, run_process

VERSION = (ROOT / ".python-version").read_text().strip()


def write_interpreter(path, version):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\necho {version}\n")
    path.chmod(0o755)


def run_make_dry_run(directory, installed_version, environment_version):
    """Run `make --dry-run` with stub interpreters: one on PATH, and one in an up-to-date .venv."""
    for name in ("Makefile", ".python-version", "pyproject.toml"):
        shutil.copy(ROOT / name, directory)
    write_interpreter(directory / f"bin/python{VERSION}", installed_version)
    write_interpreter(directory / ".venv/bin/python", environment_version)
    for name in ("pyvenv.cfg", ".run"):
        (directory / ".venv" / name).touch()
    return run_process(["make", "--dry-run"], cwd=directory, env={"PATH": f"{directory}/bin:{os.defpath}"})


@pytest.mark.parametrize(
    ("environment_version", "is_rebuilt"), [(VERSION, False), ("3.11", True), ("", True)]
)
def test_environment_with_another_python_version_is_rebuilt(environment_version, is_rebuilt, tmp_path):
    process = run_make_dry_run(tmp_path, VERSION, environment_version)
    assert process.returncode == 0
    assert (
        (f"python{VERSION} -m venv --clear" in process.stdout)
        == ("pip install" in process.stdout)
        == is_rebuilt
    )


def test_missing_interpreter_is_reported_in_one_line(tmp_path):
    process = run_make_dry_run(tmp_path, "", "3.11")
    (line,) = process.stderr.splitlines()
    assert process.returncode != 0 and f"Install Python {VERSION}" in line
