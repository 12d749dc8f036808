"""The JSON Schema of experiment files, generated from the models that validate them."""

import ast
import inspect
import json
import re
from functools import cache
from itertools import pairwise
from textwrap import dedent
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from qnet.core.kinds import Kind, Settings
from qnet.experiment.validation import Experiment

Schema = dict[str, Any]

_PARTIAL = "Partial"  # starts the name of a definition in which no key is required
# Text that a family's validator takes in place of a kind's name: `module:factory`, and a path.
_OTHER_TEXT = {"problem": ":", "dataset": "[./{]"}
_USER_KIND = {"pattern": ":"}  # `file.py:Class`, whose keys the schema cannot know
# Pydantic leaves a bound that follows a validator under its own name; and qnet's unions may overlap.
_RENAMED = {
    "ge": "minimum",
    "gt": "exclusiveMinimum",
    "le": "maximum",
    "lt": "exclusiveMaximum",
    "oneOf": "anyOf",
}


def format_schema() -> str:
    return json.dumps(build_schema(), indent=1) + "\n"


def build_schema() -> Schema:
    complete, partial = _build_definitions(partial=False), _build_definitions(partial=True)
    sections = partial[f"{_PARTIAL}Experiment"]["properties"]
    changes = sections | _list_dotted_keys(sections, partial)
    nested_pattern = f"^({'|'.join(re.escape(key) for key in changes if '.' in key)})\\."
    keyed = {"patternProperties": {nested_pattern: True}, "additionalProperties": False}
    axes = {
        key: {"description": change.get("description", key), "type": "array", "minItems": 1, "items": change}
        for key, change in changes.items()
    }
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "qnet experiment",
        "type": "object",
        "properties": sections
        | {
            "cases": {
                "description": "Named experiments, each with the keys that it changes, nested or dotted.",
                "type": ["object", "null"],
                "additionalProperties": {"type": ["object", "null"], "properties": changes, **keyed},
            },
            "sweep": {
                "description": "Keys, each with a list of values. Every case runs at every combination.",
                "type": ["object", "null"],
                "properties": axes,
                **keyed,
            },
        },
        "additionalProperties": False,
        # A case or a sweep may supply what the rest of the file leaves out.
        "if": {"anyOf": [{"required": ["cases"]}, {"required": ["sweep"]}]},
        "else": _build_reference("Experiment"),
        "definitions": complete | partial,
    }


def _build_reference(name: str) -> Schema:
    return {"$ref": f"#/definitions/{name}"}


def _build_definitions(partial: bool) -> dict[str, Schema]:
    """Every model, with each family as the choice among its members."""
    bases = _list_families()
    families = {base: {name: base.load_kind(name) for name in sorted(base.list_kinds())} for base in bases}
    models: list[type[Settings]] = [Experiment, *families]
    models += [model for members in families.values() for model in members.values()]
    prefix = _PARTIAL * partial
    references, top = models_json_schema(
        [(model, "validation") for model in models],
        ref_template=_build_reference(prefix + "{model}")["$ref"],
        schema_generator=_Generator,
    )
    definitions = {prefix + name: schema for name, schema in top["$defs"].items()}
    for schema in definitions.values() if partial else ():
        schema.pop("required", None)
        schema["properties"] = {key: _make_nullable(value) for key, value in schema["properties"].items()}
    for family, members in families.items():
        choices = {name: references[model, "validation"] for name, model in members.items()}
        implied = [
            choices[name]
            for name, model in members.items()
            if partial or family.infer_kind(dict.fromkeys(model.model_fields)) == name
        ]
        name = references[family, "validation"]["$ref"].rpartition("/")[2]
        definitions[name] = _build_choice(family, choices, implied)
    return definitions


def _list_families() -> list[type[Kind]]:
    """Importing a family's members may define more families, as problems do for their data."""
    for family in Kind.__subclasses__():
        for name in family.list_kinds():
            family.load_kind(name)
    return Kind.__subclasses__()


def _build_choice(family: type[Kind], choices: dict[str, Schema], implied: list[Schema]) -> Schema:
    names: Schema = {"enum": list(choices)}
    names = {"anyOf": [names, _USER_KIND]} if family.is_extensible() else names
    texts = [names, {"pattern": _OTHER_TEXT[family.family]}] if family.family in _OTHER_TEXT else [names]
    named = {"type": "object", "required": ["kind"]}
    return {
        "description": f"The {family.family}: its kind, and that kind's keys.",
        "type": ["object", "string"],
        "properties": {"kind": {"description": f"The kind of {family.family}.", **names}},
        "allOf": [
            {"if": {"type": "string"}, "then": {"anyOf": texts}},
            {
                "if": {"type": "object", "not": {"required": ["kind"]}},
                "then": {"anyOf": implied} if implied else named,
            },
            *(
                {"if": {**named, "properties": {"kind": {"const": name}}}, "then": member}
                for name, member in choices.items()
            ),
        ],
    }


def _make_nullable(schema: Schema) -> Schema:
    """In a case or a sweep, null removes a key."""
    help_ = {key: value for key, value in schema.items() if key == "description"}
    return help_ | {"anyOf": [{key: schema[key] for key in schema if key not in help_}, {"type": "null"}]}


def _list_dotted_keys(sections: Schema, definitions: dict[str, Schema]) -> dict[str, Schema]:
    """`section.key` for each key of each kind that a section can have."""

    def list_keys(schema: Schema) -> list[tuple[str, Schema]]:
        if "$ref" in schema:
            return list_keys(definitions[schema["$ref"].rpartition("/")[2]])
        parts = [*schema.get("anyOf", []), *(rule["then"] for rule in schema.get("allOf", []))]
        return [*schema.get("properties", {}).items(), *(key for part in parts for key in list_keys(part))]

    dotted: dict[str, Schema] = {}
    for section, schema in sections.items():
        for key, value in list_keys(schema):
            forms = dotted.setdefault(f"{section}.{key}", value | {"anyOf": []})["anyOf"]
            if key != "kind" or not forms:  # the family comes first, and lists every kind
                forms += [form for form in value.get("anyOf", [value]) if form not in forms]
    return dotted


class _Generator(GenerateJsonSchema):
    """Adds what the models' validators accept or demand beyond their annotations."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def model_schema(self, schema: Any) -> Schema:
        generated = super().model_schema(schema)
        for owner in reversed(schema["cls"].__mro__):
            for key, text in _read_field_docstrings(owner).items():
                generated["properties"].get(key, {})["description"] = text
        return generated

    def str_schema(self, schema: Any) -> Schema:
        return super().str_schema(schema) | {"type": ["string", "number"]}  # a label such as 7 is text

    def function_before_schema(self, schema: Any) -> Schema:
        generated = super().function_before_schema(schema)
        names = generated.get("items", {}).get("type") == ["string", "number"]
        return {"anyOf": [generated, generated["items"]]} if names else generated  # one name, or a list

    def generate_inner(self, schema: Any) -> Schema:
        generated = super().generate_inner(schema)
        for keyword in sorted(_RENAMED.keys() & generated.keys()):
            generated[_RENAMED[keyword]] = generated.pop(keyword)
        return generated


@cache
def _read_field_docstrings(model: type) -> dict[str, str]:
    """Read here, since pydantic's own option would parse source files on every rank at its start."""
    if not vars(model).get("__pydantic_fields__"):
        return {}
    try:
        (definition,) = ast.parse(dedent(inspect.getsource(model))).body
    except OSError:  # a plug-in that was installed without its source
        return {}
    return {
        ast.unparse(field.target): inspect.cleandoc(str(after.value.value))
        for field, after in pairwise(definition.body)  # type: ignore[attr-defined]
        if isinstance(field, ast.AnnAssign)
        and isinstance(after, ast.Expr)
        and isinstance(after.value, ast.Constant)
    }
