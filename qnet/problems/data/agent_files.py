"""The data source for a path that contains `{agent}`: one file per agent."""

import glob
import re
from pathlib import Path

import numpy as np
from pydantic import ValidationInfo, field_validator

from qnet.core.errors import InputError, format_list
from qnet.core.kinds import resolve_input_path
from qnet.files.labels import find_agents, normalize_label
from qnet.problems.base import ProblemContext
from qnet.problems.data.examples import Examples, ReadOptions
from qnet.problems.data.readers import infer_format, read_data_file
from qnet.problems.data.sources import AGENT_PLACEHOLDER, File


class AgentFiles(File):
    """One file per agent, which only that agent's rank opens."""

    kind: str = "files"
    file: str
    """A path in which {agent} is replaced by the agent's label."""
    allow_unused: bool | None = None
    """Whether a file may match the path although no agent would read it."""

    @field_validator("file")
    @classmethod
    def _make_absolute(cls, file: str, info: ValidationInfo) -> str:
        # `file` is not a FilePath, because the planning rank opens those to detect changes.
        if AGENT_PLACEHOLDER not in file:
            raise ValueError(f"the path must contain {AGENT_PLACEHOLDER}")
        return str(resolve_input_path(file, info).absolute())

    def list_paths(self, context: ProblemContext) -> list[list[str]]:
        """List the files that each agent opens: none for a server, and all for agent 0 if data are pooled."""
        existing = {normalize_label(label): path for path, label in self._find_files().items()}
        paths = [
            existing.get(normalize_label(label), self.file.replace(AGENT_PLACEHOLDER, label))
            for label in context.graph.labels
        ]
        if context.holders == "pooled":
            server_path = paths[context.graph.find_star_centre() or 0]
            pooled = [path for path in paths if path != server_path or Path(path).exists()]
            return [pooled or paths] + [[] for _ in paths[1:]]
        return [[path] if has_data else [] for path, has_data in zip(paths, context.holds_data, strict=True)]

    def reject_unused(self, context: ProblemContext, named_files: list[str], options: ReadOptions) -> None:
        """Raise InputError for a file that matches `file` but that no agent would read."""
        if self.allow_unused:
            return
        labels = context.graph.labels
        paths = [path for (path,) in self.list_paths(ProblemContext(context.graph))]
        # The inode identifies a file under a different name, as on a case-insensitive file system.
        inodes = {Path(path).stat().st_ino for path in [*paths, *named_files] if Path(path).exists()}
        if unused := [path for path in self._find_files() if Path(path).stat().st_ino not in inodes]:
            raise InputError(
                f"problem.data: no agent would read {format_list(unused, 3)}, since the graph's agents are "
                f"{format_list(labels)}; add the agent, rename or move the file, "
                "or set data: {file: …, allow_unused: true}"
            )
        file = Path(paths[0])
        is_unused = context.holders == "clients" and file.is_file() and str(file.resolve()) not in named_files
        if is_unused and file.stat().st_size and len(self.read_file(paths[0], options)):
            raise InputError(
                f"{file} has rows, but agent {labels[0]} is the server and would not use them; "
                "move them to a client's file, or add an agent without a file as the star's centre"
            )

    def read_examples(self, options: ReadOptions, context: ProblemContext) -> Examples:
        """Read only agent 0's examples, from which the planning rank infers the schema of all files."""
        if paths := self.list_paths(context)[0]:
            return self.read_file(paths[0], options)
        # Tables are matched by column name, so `options.features` does not determine their schema.
        is_table = (self.format or infer_format(self.file)) == "table"
        width = sum(len(options.categories.get(name) or [name]) for name in options.columns or ())
        x = np.empty((0, width if is_table else options.features or 0))
        return Examples(self.file, x, columns=options.columns, categories=options.categories)

    def read_file(self, path: str, options: ReadOptions) -> Examples:
        """Read one agent's file. If it has an agent column, every row must name that agent."""
        examples = read_data_file(self.describe_table(path), self.format, options)
        if examples.agent is not None and (owner := self._parse_label(path)) is not None:
            distinct = np.unique(examples.agent)
            if -1 in (found := find_agents(distinct, [owner])):
                raise InputError(
                    f"{path} is the file of agent '{owner}', but has rows of '{distinct[found.index(-1)]}' "
                    f"in the column '{examples.agent_column}'; move them, or set problem.agent_column: false"
                )
        return examples

    def _parse_label(self, path: str) -> str | None:
        first, *rest = map(re.escape, self.file.split(AGENT_PLACEHOLDER))
        match = re.fullmatch(first + "(?P<label>.+)" + "(?P=label)".join(rest), path)
        return match["label"] if match else None

    def _find_files(self) -> dict[str, str]:
        """Map each path on this host that matches `file` to the agent label in it."""
        paths = sorted(glob.glob("*".join(map(glob.escape, self.file.split(AGENT_PLACEHOLDER)))))
        return {path: label for path in paths if Path(path).is_file() and (label := self._parse_label(path))}
