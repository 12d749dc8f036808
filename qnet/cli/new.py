"""The `qnet new` command, which writes a starter experiment and its schema."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument

from qnet.core.errors import InputError

_SCHEMA_NAME = "qnet.schema.json"  # referenced by the first line of starter.yaml


def create_experiment(
    file: Annotated[Path, Argument(metavar="[FILE]", help="A new file.")] = Path("experiment.yaml"),
) -> None:
    """Write a commented starter experiment, and beside it the schema that gives editors completion."""
    from qnet.experiment.schema import format_schema

    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("xb") as stream:
            stream.write(Path(__file__).with_name("starter.yaml").read_bytes())
        if not (schema_path := file.with_name(_SCHEMA_NAME)).exists():
            schema_path.write_text(format_schema())
    except OSError as error:
        raise InputError(f"cannot write {error.filename}: {error.strerror}; choose another name") from None
    print(f"Wrote {file}. Run it with: qnet run {shlex.quote(str(file))}")
