"""The `qnet examples` command, which lists or copies the example experiments."""

import re
import shlex
import shutil
from itertools import takewhile
from pathlib import Path
from typing import Annotated

from typer import Option

from qnet.core.errors import InputError


def list_examples(
    copy: Annotated[Path | None, Option(metavar="DIR", help="Copy them and their data to DIR.")] = None,
) -> None:
    """List the example experiments, or copy them to a directory."""
    # They are inside the package in a wheel, and beside it in a source checkout.
    source = next(path for root in Path(__file__).parents[1:3] if (path := root / "topologies").is_dir())
    if copy:
        _copy_examples(source, copy)
    files = {file.relative_to(source).as_posix(): file for file in sorted(source.rglob("*.yaml"))}
    for name, file in files.items():
        print(f"{name:<{max(map(len, files))}}  {_read_description(file)}".rstrip())
    print(f"\nRun one with: qnet run {shlex.quote(str((copy or source) / 'ring.yaml'))}")
    if not copy:
        print("Copy them all with: qnet examples --copy DIR")


def _copy_examples(source: Path, target: Path) -> None:
    try:
        if existing := [path.name for path in source.iterdir() if (target / path.name).exists()]:
            raise InputError(f"{target / min(existing)} would be overwritten; choose another directory")
        ignore = shutil.ignore_patterns("__pycache__", "data")  # data/ contains the user's downloads
        # `copyfile` does not copy permissions, and installed files may be read-only.
        shutil.copytree(source, target, ignore=ignore, copy_function=shutil.copyfile, dirs_exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot write to {target}: {error.strerror}; choose another directory") from None


def _read_description(file: Path) -> str:
    """The first sentence of the file's leading comment."""
    comment = takewhile(lambda line: line.startswith("#"), file.read_text(encoding="utf-8").splitlines())
    return re.split(r"(?<=\.) (?=[A-Z`])", " ".join(line.lstrip("# ") for line in comment))[0]
