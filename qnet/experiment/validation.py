"""Validates a case's keys, and reports the first error with its location."""

import reprlib
from typing import Any, NamedTuple

from pydantic import ValidationError

from qnet.core.errors import InputError, format_list
from qnet.core.validation_errors import select_error
from qnet.experiment.cases import FAMILIES, Case, get_family
from qnet.experiment.description import Run, Scheme, default_section
from qnet.experiment.document import Document
from qnet.network.graph import Graph
from qnet.network.subspace import Subspace
from qnet.network.topology import Topology
from qnet.problems.base import ProblemContext, Task


class Experiment(Scheme):
    """A network, a problem, and how the agents learn or sample over it."""

    graph: Topology
    subspace: Subspace = default_section()

    def dump_config(self) -> dict[str, Any]:
        keys = super().dump_config()
        return {"graph": keys.pop("graph"), "subspace": keys.pop("subspace"), **keys}

    def build_graph(self) -> Graph:
        """The graph, in which a federated sampler's server is agent 0 whatever its label."""
        from qnet.network.assembly import move_centre_to_front

        graph = self.graph.build()
        return move_centre_to_front(graph) if self.algorithm.holders == "clients" else graph

    def prepare_task(self, graph: Graph) -> Task:
        """Read the problem's data, and split it among this graph's agents."""
        if self.algorithm.holders == "clients" and graph.agents < 2:
            raise InputError(f"graph: '{self.algorithm.kind}' needs a server and a client; add an agent")
        context = ProblemContext(graph, self.algorithm.holders, self.subspace.get_dims(graph))
        return self.problem.prepare_task(context)


class Validated(NamedTuple):
    experiment: Experiment
    files: list[str]  # every file that it names


def validate_case(document: Document, case: Case) -> Validated:
    files: list[str] = []
    context = {"directory": document.directory, "files": files}
    try:
        experiment = Experiment.model_validate(case.keys, context=context)
    except ValidationError as errors:
        keys, cause, is_unknown_key = select_error(case.keys, errors)
        cause += _suggest_location(keys) if is_unknown_key else ""
        within = f", case '{case.name}'" if case.name else ""
        # The line of a value that a case or an override replaced would point at a valid value.
        is_as_written = _format_value_at(document.keys, keys) == _format_value_at(case.keys, keys)
        location = document.locate_key(keys) if is_as_written else document.name
        raise InputError(f"{location}{within}: {'.'.join(keys)}: {cause}") from None
    return Validated(experiment, files)


def _format_value_at(value: Any, keys: list[str]) -> str:
    """The value at these nested keys, as text, since an array or a NaN cannot be compared."""
    for key in keys:
        if isinstance(value, dict):
            value = value.get(key)
    return reprlib.repr(value)


def _suggest_location(keys: list[str]) -> str:
    """Where an unknown key would be valid: in a section, or in other kinds of its section."""
    *parents, key = keys
    if not parents:
        sections = [section for section in FAMILIES if _list_kinds_with(section, key)]
        sections += ["run"] * (key in Run.model_fields)
        return f"; or put it under {' or '.join(sections)}" if sections else ""
    kinds = _list_kinds_with(parents[0], key) if len(parents) == 1 and parents[0] in FAMILIES else []
    return f"; or set a kind that has it: {format_list(kinds)}" if kinds else ""


def _list_kinds_with(section: str, key: str) -> list[str]:
    family: Any = get_family(section)
    return [name for name in family.builtin if key in family.load_kind(name).model_fields]
