"""Reads an experiment file as YAML 1.2, rejects repeated keys, and keeps each key's line number."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import yaml

from qnet.core.errors import InputError
from qnet.core.user_code import unload_modules
from qnet.files.in_memory import InMemorySource

Source = str | Path | Mapping[str, Any]  # an experiment's file, or its keys

MAX_BYTES = 16 * 2**20
MAX_DEPTH = 32
MAX_VALUES = 5_000_000  # with aliases expanded
_NUMBER_TAGS = ("tag:yaml.org,2002:int", "tag:yaml.org,2002:float")
_LABEL_PATH = re.compile(
    r"\.(graph\.(edges|weight)|outages\.cycle|subspace\.blocks\..+\.agents|agent_column"
    r"|problem\.(classes|columns|target|categories\..+|(data|test)\.agent))$"
)
_REMEDIES = {
    "cannot start any token": "indent with spaces, not tabs, and remove any ``` around the text",
    "mapping values are not allowed": "check the indentation, and that a plain space follows each colon",
}


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """YAML 1.2 scalars: `1e-3` is a number, while `NO`, `007` and `12:30` are text."""

    yaml_implicit_resolvers: ClassVar[dict[str, Any]] = {}

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        return {str(key): value for key, value in super().construct_mapping(node, deep).items()}


class _Dumper(yaml.SafeDumper):
    """Quotes any text that either this loader or an older YAML would take for something else."""


for _tag, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9]\d{0,99}(_\d{3})*)",
    "float": r"[-+]?((\d+\.\d*|\.\d+)([eE][-+]?\d+)?|\d+[eE][-+]?\d+|\.inf|\.nan)",
    "merge": r"<<",
}.items():
    for _side in (_Loader, _Dumper):
        _side.add_implicit_resolver(
            f"tag:yaml.org,2002:{_tag}", re.compile(f"(?:{_pattern})$", re.ASCII), None
        )


def _build_error(problem: str, mark: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=mark)


def _check_size(text: bytes | str) -> None:
    """Walk the events, before anything recursive sees deep nesting or aliases that multiply."""
    sizes: dict[str | None, int] = {}
    open_collections: list[tuple[str | None, int]] = []
    count = 0
    for event in yaml.parse(text, _Loader):
        count += sizes.get(event.anchor, MAX_VALUES) if isinstance(event, yaml.AliasEvent) else 1
        if isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, count))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = open_collections.pop()
            sizes[anchor] = count - before
        elif isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = 1
        if isinstance(event, yaml.AliasEvent) and event.anchor not in sizes:
            raise _build_error(
                f"the alias *{event.anchor} follows no finished anchor of that name", event.start_mark
            )
        if len(open_collections) > MAX_DEPTH:
            raise _build_error(f"nested deeper than the limit of {MAX_DEPTH} levels", event.start_mark)
        if count > MAX_VALUES:
            raise _build_error(
                f"past the limit of {MAX_VALUES:,} values; put arrays in files", event.start_mark
            )


def _check_keys(loader: _Loader, mapping: yaml.MappingNode) -> None:
    """Runs before `<<` is merged, since a merged key may be overridden."""
    spellings: dict[object, str] = {}
    for key, value in mapping.value:
        if not isinstance(key, yaml.ScalarNode):
            continue
        if mapping.flow_style and value.value == "" and re.search("[:=]", key.value):
            raise _build_error(f"write '{key.value}' as key: value, with a space", key.start_mark)
        for name in {key.value, loader.construct_object(key) if key.tag in _NUMBER_TAGS else key.value}:
            if spellings.get(name) == key.value:
                raise _build_error(
                    f"the key '{key.value}' is repeated; keep one, or merge them", key.start_mark
                )
            if name in spellings:
                cause = f"the keys {spellings[name]} and {key.value} are one number; put them in quotes"
                raise _build_error(cause, key.start_mark)
            spellings[name] = key.value


def _prepare_node(loader: _Loader, node: yaml.Node, path: str) -> yaml.Node:
    """The node at the dotted `path`, with its keys checked and its labels as text.

    It is a copy, since an alias may use the same node as numbers elsewhere.
    """
    if isinstance(node, yaml.ScalarNode):
        if node.tag not in _NUMBER_TAGS or not _LABEL_PATH.search(path) or ".options." in path:
            return node
        # A label that prints as it was typed stays a number, as stored runs have it. The class +1 is 1.
        stays_number = str(loader.construct_object(node)) == node.value or (
            path.endswith(".classes") and node.tag.endswith("int")
        )
        return node if stays_number else yaml.ScalarNode("tag:yaml.org,2002:str", node.value, node.start_mark)
    prepared = copy(node)
    if isinstance(node, yaml.MappingNode):
        _check_keys(loader, node)
        prepared.value = [
            (key, _prepare_node(loader, value, path if key.value == "<<" else f"{path}.{key.value}"))
            for key, value in node.value
        ]
    else:
        is_edge = path.endswith(".edges")  # whose third item is a weight
        prepared.value = [
            item
            if is_edge and index > 1 and isinstance(item, yaml.ScalarNode)
            else _prepare_node(loader, item, path)
            for index, item in enumerate(node.value)
        ]
    return prepared


def parse_yaml(text: bytes | str, source: str, key: str = "") -> tuple[Any, yaml.Node | None]:
    """The value of some YAML, and its tree of nodes, with their line numbers. `key` is its dotted path."""
    try:
        _check_size(text)
        loader = _Loader(text)
        root = loader.get_single_node()
        return root and loader.construct_document(_prepare_node(loader, root, f".{key}")), root
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        cause = ", ".join(filter(None, [error.context, error.problem]))
        hint = "".join(f"; {remedy}" for words, remedy in _REMEDIES.items() if words in cause)
        raise InputError(f"{source}, line {mark.line + 1 if mark else 1}: {cause}{hint}") from None
    except yaml.YAMLError:
        raise InputError(f"{source}: this is not UTF-8 text; save it as UTF-8") from None


def dump_yaml(keys: dict[str, Any]) -> str:
    """YAML that `parse_yaml` reads back as `keys`."""
    return yaml.dump(
        keys, Dumper=_Dumper, sort_keys=False, default_flow_style=None, allow_unicode=True, width=110
    )


def _convert_frames(keys: Mapping[str, Any]) -> dict[str, Any]:
    """The keys with each DataFrame of data converted once, however often they are validated."""
    converted = dict(keys)
    for key in converted.keys() & {"problem", "data", "test", "file", "x"}:
        if isinstance(keys[key], Mapping):
            converted[key] = _convert_frames(keys[key])
        elif hasattr(keys[key], "iloc"):
            with suppress(ValueError):  # validation raises it again, and names the key
                converted[key] = InMemorySource.from_value(keys[key])
    return converted


@dataclass(frozen=True)
class Document:
    """An experiment's keys as written, with their source."""

    keys: dict[str, Any]
    name: str = "experiment"
    directory: Path = Path()
    root: yaml.Node | None = None

    @classmethod
    def from_source(cls, source: Source) -> Document:
        """Begins a new experiment, which imports its Python files afresh."""
        unload_modules()
        return cls(_convert_frames(source)) if isinstance(source, Mapping) else cls.from_file(Path(source))

    @classmethod
    def from_file(cls, path: Path) -> Document:
        try:
            with path.open("rb") as file:
                text = file.read(MAX_BYTES + 1)
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}; give the path of an experiment file") from None
        if len(text) > MAX_BYTES:
            raise InputError(f"{path}: past the limit of {MAX_BYTES // 2**20} MiB; put arrays in files")
        keys, root = parse_yaml(text, str(path))
        if not isinstance(keys, dict):
            raise InputError(
                f"{path}: expected keys such as 'graph' and 'problem'; `qnet new` writes a starter file"
            )
        return cls(keys, str(path), path.parent, root)

    def locate_key(self, keys: Sequence[str | int]) -> str:
        """The file, and the line of the deepest of these nested keys that it holds."""
        node, line = self.root, None
        for key in keys:
            pairs = node.value if isinstance(node, yaml.MappingNode) else []
            for name, value in pairs:
                if name.value == key:
                    node, line = value, name.start_mark.line + 1
                    break
            else:
                break
        return f"{self.name}, line {line}" if line else self.name
