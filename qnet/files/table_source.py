"""Settings that specify a table's file and layout. Importing this module loads no parser."""

from os import PathLike, fspath
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from qnet.core.kinds import FilePath, Settings
from qnet.files.in_memory import InMemorySource, InMemoryValue


def _coerce_file(value: Any) -> Any:
    if isinstance(value, PathLike):
        return fspath(value)
    return InMemorySource.from_value(value) if hasattr(value, "iloc") else value


FileOrFrame = Annotated[FilePath | InMemoryValue, BeforeValidator(_coerce_file)]
AgentColumn = Annotated[str | Literal[False], BeforeValidator(lambda x: str(x) if type(x) is int else x)]


class TableLayout(Settings):
    header: bool | None = None
    """Whether the first row of a text table names the columns. Needed only where that is ambiguous."""
    separator: Literal["\t", ";", "|", ",", " "] | None = None
    """The column separator of a text table. A space matches any sequence of spaces and tabs."""

    def describe_table(self, file: str | InMemorySource) -> TableSource:
        return TableSource.model_construct(file=file, header=self.header, separator=self.separator)


class TableSource(TableLayout):
    """A table and its layout settings."""

    file: FileOrFrame
    """CSV, TSV, text with aligned columns, or Parquet."""
    agent_column: AgentColumn | None = None
    """The column that holds each row's agent, or false if no column does."""

    def __str__(self) -> str:
        return str(self.file)
