"""The `qnet schema` command, which prints the JSON Schema of experiment files."""


def print_schema() -> None:
    """Print the JSON Schema of experiment files, for editors and validators."""
    from qnet.experiment.schema import format_schema

    print(format_schema(), end="")
