"""Expands named cases, sweeps and overrides into the keys of one or more experiments."""

import itertools
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np

from qnet.core.errors import InputError
from qnet.core.kinds import Kind
from qnet.core.user_code import locate_reference
from qnet.experiment.document import Document, parse_yaml

MAX_CASES = 10_000
FAMILIES = {
    "graph": "qnet.network.topology:Topology",
    "subspace": "qnet.network.subspace:Subspace",
    "problem": "qnet.problems.base:Problem",
    "algorithm": "qnet.algorithms.base:Algorithm",
    "optimizer": "qnet.optimizers.base:Optimizer",
    "quantizer": "qnet.quantizers.base:Quantizer",
    "code": "qnet.codes.base:Code",
}


@dataclass(frozen=True)
class Case:
    name: str  # empty in a file with a single experiment
    keys: dict[str, Any]


def parse_overrides(settings: Sequence[str]) -> dict[str, Any]:
    """Dotted keys and their values, from texts such as ``algorithm.step=0.005``."""
    overrides = {}
    for setting in settings:
        key, _, value = setting.partition("=")
        # An empty value is more often an unset shell variable than a request for the default.
        if not key.strip() or not value.strip():
            raise InputError(f"--set {setting}: expected KEY=VALUE, as in --set algorithm.step=0.005")
        overrides[key.strip()] = parse_yaml(value, f"--set {setting}", key.strip())[0]
    return overrides


def get_family(section_name: str) -> type[Kind] | None:
    return resolve_name(FAMILIES[section_name]) if section_name in FAMILIES else None


def expand_section(name: str, section: Any) -> Any:
    """The keys that a kind's name, or an instance or class of an extensible family, stands for."""
    if name not in FAMILIES:
        return section
    if isinstance(section, str):
        is_factory = name == "problem" and ":" in section
        return {"kind": "custom", "factory": section} if is_factory else {"kind": section}
    if isinstance(section, Kind) and section.is_extensible():
        explicit = {key: value for key, value in section if key in section.model_fields_set - {"kind"}}
        return {"kind": type(section), **explicit}
    return {"kind": section} if isinstance(section, type) and issubclass(section, Kind) else section


def apply_overrides(
    keys: Mapping[str, Any], changes: Mapping[str, Any], directory: Path = Path()
) -> dict[str, Any]:
    """`keys` with `changes`, which may be nested or dotted. A null removes a key.

    >>> apply_overrides({"algorithm": "choco", "code": "elias"}, {"algorithm.step": 0.1, "code": None})
    {'algorithm': {'kind': 'choco', 'step': 0.1}}
    """
    keys = dict(keys)
    for dotted_key, value in changes.items():
        name, _, rest = str(dotted_key).partition(".")
        old, new = expand_section(name, keys.get(name)), {rest: value} if rest else value
        new = new if isinstance(new, Kind) else expand_section(name, new)  # an instance replaces its section
        if isinstance(new, Mapping):
            retained = _select_valid_keys(name, old, new, directory) if isinstance(old, Mapping) else {}
            new = apply_overrides(retained, new)
        keys[name] = new
    return {name: value for name, value in keys.items() if value is not None}


def _select_valid_keys(
    name: str, old: Mapping[str, Any], new: Mapping[str, Any], directory: Path
) -> Mapping[str, Any]:
    """When a section changes its kind, only the keys that the new kind also has carry over."""
    if not new.keys() & {"kind", "file", "edges", "positions"} or not (family := get_family(name)):
        return old if new.get("kind", old.get("kind")) == old.get("kind") else {}
    try:
        kind = family.get_kind_name(new)
        if ":" in kind and not kind.startswith("<"):
            kind = "{}:{}".format(*locate_reference(kind, directory))
        fields = family.load_kind(kind).model_fields
    except ValueError:
        return old  # validation names the unknown kind, with its line
    return {key: value for key, value in old.items() if key in fields and key != "kind"}


def expand_cases(document: Document, overrides: Mapping[str, Any]) -> list[Case]:
    """Every case combined with every point of the sweep. `overrides` take precedence."""
    base = dict(document.keys)
    named, sweep = base.pop("cases", None) or {"": {}}, base.pop("sweep", None) or {}

    def build_error(key: str, cause: str) -> InputError:
        return InputError(f"{document.locate_key([key])}: {key}: {cause}")

    if not isinstance(named, Mapping) or not all(isinstance(case, Mapping | None) for case in named.values()):
        raise build_error("cases", "expected names, each with the keys that it changes")
    if any(not str(name).strip() for name in document.keys.get("cases") or ()):
        raise build_error("cases", "a case has an empty name; give it one")
    if not isinstance(sweep, Mapping) or not all(map(_is_axis, sweep.values())):
        raise build_error("sweep", "expected lists, as in algorithm.step: [0.01, 0.001]")
    sweep = {key: axis for key, axis in sweep.items() if key not in overrides}
    if len(named) * math.prod(map(len, sweep.values())) > MAX_CASES:
        raise build_error("sweep", f"past the limit of {MAX_CASES:,} cases; split the file")
    cases: dict[str, Case] = {}
    axes = [[x.item() if isinstance(x, np.generic) else x for x in axis] for axis in sweep.values()]
    title_counts = Counter[str]()
    for (name, changes), values in itertools.product(named.items(), itertools.product(*axes)):
        point = dict(zip(sweep, values, strict=True))
        assignments = (f"{key}={_format_value(value)}" for key, value in point.items())
        title = ", ".join(filter(None, [str(name), *assignments]))
        unique_title = title
        while unique_title in cases:  # objects may have equal names, and results are found by name
            title_counts[title] += 1
            unique_title = f"{title} ({title_counts[title] + 1})"
        keys = base
        for layer in (changes or {}, point, overrides):
            keys = apply_overrides(keys, layer, document.directory)
        cases[unique_title] = Case(unique_title, keys)
    return list(cases.values())


def _is_axis(axis: Any) -> bool:
    if hasattr(axis, "tolist"):
        return np.ndim(axis) > 0 and len(axis) > 0
    return isinstance(axis, list | tuple | range) and len(axis) > 0


def _format_value(value: Any) -> str:
    if len(getattr(value, "shape", ())) > 1 or hasattr(value, "iloc"):
        return f"{type(value).__name__} {' × '.join(map(str, value.shape))}"
    value = expand_section(value.family, value) if isinstance(value, Kind) else value
    if isinstance(value, Mapping):
        return " ".join(f"{key} " * (key != "kind") + _format_value(item) for key, item in value.items())
    return value.__name__ if isinstance(value, type) else str(value)
