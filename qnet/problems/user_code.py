"""References to a user's problem code in an experiment, and calls to it with named arguments."""

import hashlib
import inspect
from collections.abc import Callable, Collection
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, BeforeValidator, ValidationInfo, WithJsonSchema, model_serializer
from pydantic_core import to_jsonable_python

from qnet.core.errors import InputError, format_list
from qnet.core.kinds import resolve_reference
from qnet.core.user_code import import_object


class PythonObject(BaseModel):
    """A Python object in an experiment. It is stored as a name."""

    value: Any

    @model_serializer
    def _serialize_name(self) -> Any:
        return to_jsonable_python(self.value, fallback=_format_object_name)


def _format_object_name(value: Any) -> str:
    """`module:name` if another process could import that; otherwise a name in angle brackets."""
    if isinstance(value, np.ndarray):  # so that a resume can tell if it changed
        return f"<array {value.shape} #{hashlib.sha1(value.tobytes()).hexdigest()[:8]}>"
    owner = value if inspect.isfunction(value) or inspect.isclass(value) else type(value)
    name = f"{owner.__module__}:{owner.__qualname__}"
    return name if owner is value and "<" not in name and owner.__module__ != "__main__" else f"<{name}>"


def _validate_reference(value: Any, info: ValidationInfo) -> Any:
    """Wrap a Python object, or resolve `module:name` against the experiment's directory."""
    if isinstance(value, PythonObject) or (isinstance(value, str) and value.startswith("<")):
        return value
    if not isinstance(value, str):
        if not callable(value) and not hasattr(value, "gradient"):
            raise ValueError("expected module:name, a Python callable, or an object with a gradient")
        return PythonObject(value=value)
    return resolve_reference(value, info)


def _wrap_option(value: Any) -> Any:
    return value if isinstance(value, str | int | float | PythonObject | None) else PythonObject(value=value)


Reference = Annotated[Any, BeforeValidator(_validate_reference), WithJsonSchema({"type": "string"})]
Options = dict[str, Annotated[Any, BeforeValidator(_wrap_option)]]


def load_reference(reference: Any, key: str) -> Any:
    """The object that a `Reference` names. `key` prefixes any InputError."""
    if isinstance(reference, PythonObject):
        return reference.value
    try:
        return import_object(reference)
    except InputError as error:
        raise InputError(f"{key}: {error}") from None


def call_factory(factory: Any, options: Options, **available: Any) -> Any:
    """Call a factory with its options, and with those available values that it has a parameter for."""
    if not callable(factory):
        raise InputError(f"problem.factory is a {type(factory).__name__}; name a function or a class")
    signature = inspect.signature(factory)
    arguments = {name: value for name, value in available.items() if name in signature.parameters}
    for name, value in options.items():
        arguments[name] = value.value if isinstance(value, PythonObject) else value
    try:
        signature.bind(**arguments)
    except TypeError as error:
        raise InputError(
            f"problem.factory: {error}; it is called with problem.options and, where it names them, "
            f"{format_list(available)}"
        ) from None
    return factory(**arguments)


class KeywordCaller:
    """Calls a function with just the values that its parameters name. An unknown first one is `w`."""

    def __init__(self, function: Callable[..., Any], available: Collection[str]) -> None:
        self._function, self._sources = function, dict[str, str]()
        parameters, choices = inspect.signature(function).parameters, format_list(available)
        for index, (name, parameter) in enumerate(parameters.items()):
            if name in available:
                self._sources[name] = name
            elif parameter.kind is parameter.VAR_POSITIONAL and index == 0:
                raise InputError(f"problem: give your function named parameters, from {choices}")
            elif parameter.default is not parameter.empty or "VAR" in parameter.kind.name:
                continue
            elif index == 0 and "w" in available and "w" not in parameters:
                self._sources[name] = "w"
            else:
                raise InputError(
                    f"problem: {getattr(function, '__name__', 'your function')} has a parameter '{name}' "
                    f"that qnet cannot fill; it may take any of {choices}"
                )
        self.names = set(self._sources.values())

    def __call__(self, values: dict[str, Any]) -> Any:
        return self._function(**{parameter: values[name] for parameter, name in self._sources.items()})
