"""Reduces pydantic's validation errors to the one that is most useful to a user."""

import reprlib
from typing import Any, NamedTuple

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from qnet.core.errors import InputError
from qnet.core.kinds import Kind, UnknownKeyError


class KeyProblem(NamedTuple):
    keys: list[str]  # the path to the invalid key
    cause: str
    is_unknown_key: bool


def select_error(section: Any, errors: ValidationError) -> KeyProblem:
    # A union reports each of its members; qnet's own message is the most specific.
    error = max(errors.errors(), key=lambda error: error["type"] == "value_error")
    keys, raised = _find_key_path(error, section), error.get("ctx", {}).get("error")
    if isinstance(raised, UnknownKeyError):
        return KeyProblem([*keys, raised.key], str(raised), True)
    return KeyProblem(keys, _format_cause(error), False)


def validate_kind[K: Kind](family: type[K], section: Any) -> K:
    """One section of an experiment, passed directly to a function."""
    try:
        return family.model_validate(section)
    except ValidationError as errors:
        problem = select_error(section, errors)
        raise InputError(f"{'.'.join([family.family, *problem.keys])}: {problem.cause}") from None


def _find_key_path(error: ErrorDetails, value: Any) -> list[str]:
    """The path to the problem, without the names that pydantic gives to members of a union."""
    keys = []
    for step in error["loc"]:
        if (isinstance(value, dict) and step in value) or (
            isinstance(value, list) and step in range(len(value))
        ):
            keys.append(str(step))
            value = value[step]  # type: ignore[index]
        elif error["type"] == "missing" and step == error["loc"][-1]:
            keys.append(str(step))
    return keys


def _format_cause(error: ErrorDetails) -> str:
    if error["type"] == "value_error":
        return str(error["ctx"]["error"])
    if error["type"] == "missing":
        return "this key is required; add it"
    expected = (
        "should be a group of keys, as in {key: value}" if error["type"] == "model_type" else error["msg"]
    )
    return f"{expected.removeprefix('Input ')} (got {reprlib.repr(error['input'])})"
