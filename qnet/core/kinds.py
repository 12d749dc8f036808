"""The base classes of an experiment's sections, and the registry that maps each `kind` to its class."""

import inspect
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Optional, Self

import pydantic
from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, ValidationInfo, model_validator

from qnet.core.errors import format_suggestion
from qnet.core.user_code import import_object, locate_reference

_python_classes: dict[str, type] = {}  # users' classes that were given from Python, by their `kind`


def _reject_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("expected a number, not true or false")
    return value


def resolve_input_path(path: str, info: ValidationInfo) -> Path:
    """A path in an experiment is relative to the experiment's file."""
    return (info.context or {}).get("directory", Path()) / Path(path).expanduser()


def register_input_file(file: Path, info: ValidationInfo) -> str:
    """Add `file` to the experiment's inputs, whose checksums a resume compares."""
    (info.context or {}).get("files", []).append(str(file))
    return str(file)


def resolve_reference(reference: str, info: ValidationInfo) -> str:
    """Make `module:name` absolute if the module is a file beside the experiment, and register the file."""
    module, name = locate_reference(reference, resolve_input_path(".", info))
    return f"{register_input_file(module, info) if isinstance(module, Path) else module}:{name}"


def _validate_path(path: str, info: ValidationInfo) -> str:
    return register_input_file(resolve_input_path(path, info).resolve(), info)


Number = Annotated[float, BeforeValidator(_reject_boolean)]
Positive = Annotated[float, Field(gt=0), BeforeValidator(_reject_boolean)]
NonNegative = Annotated[float, Field(ge=0), BeforeValidator(_reject_boolean)]
Fraction = Annotated[float, Field(gt=0, le=1), BeforeValidator(_reject_boolean)]
Count = Annotated[int, Field(ge=1, lt=2**62), BeforeValidator(_reject_boolean)]
NonNegativeInt = Annotated[int, Field(ge=0, lt=2**63), BeforeValidator(_reject_boolean)]
FilePath = Annotated[str, AfterValidator(_validate_path)]

# `key: Auto[T] = AUTO` declares a key that may be omitted. Resolving fills it in, so code that runs sees a T.
if TYPE_CHECKING:
    type Auto[T] = T
else:
    Auto = Optional
AUTO: Any = None


class UnknownKeyError(ValueError):
    def __init__(self, key: str, known_keys: Iterable[str]) -> None:
        remedy = "write decimals with a point, and thousands without commas"
        super().__init__(f"unknown key; {remedy if key.isdigit() else format_suggestion(key, known_keys)}")
        self.key = key


class Settings(
    BaseModel, frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True, coerce_numbers_to_str=True
):
    """A frozen group of keys. The docstring under a field is its help text in the JSON Schema."""

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, keys: Any) -> Any:
        known_keys = [field.alias or name for name, field in cls.model_fields.items()]
        for key in keys if isinstance(keys, Mapping) else ():
            if key not in known_keys:
                raise UnknownKeyError(str(key), known_keys)
            if keys[key] is None and key in cls.model_fields and cls.model_fields[key].default is not None:
                # `dump_config` omits None, so the run would use the default.
                raise ValueError(f"'{key}' cannot be null; give it a value")
        return keys

    def dump_config(self) -> dict[str, Any]:
        """The keys as YAML would give them. Validating them gives an equal object."""
        return self.model_dump(mode="json", exclude_none=True, serialize_as_any=True)

    def fill_defaults(self, **defaults: Any) -> Self:
        """A copy in which the omitted keys (None) have these values."""
        return self.model_copy(update={k: v for k, v in defaults.items() if getattr(self, k) is None})

    def list_user_sources(self) -> Iterator[str]:
        """The source code of each user-defined kind in these settings, with its base classes."""
        for base in type(self).__mro__ if ":" in getattr(self, "kind", "") else ():
            if base.__module__.partition(".")[0] not in ("qnet", "pydantic", "builtins"):
                try:
                    yield inspect.getsource(base)
                except OSError, TypeError:  # a notebook provides the source of functions, but not of classes
                    with suppress(OSError):
                        yield from map(inspect.getsource, filter(inspect.isfunction, vars(base).values()))
        for value in vars(self).values():
            yield from value.list_user_sources() if isinstance(value, Settings) else ()


class Kind(Settings):
    """The base of a family, such as the quantizers. Validating it gives the class that `kind` names.

    A family sets `family` and `builtin`. Other packages add to it through the entry-point group
    ``qnet.<family>s``. If it `is_extensible`, `kind` may also be `file.py:Class` or `module:Class`.
    """

    family: ClassVar[str]
    builtin: ClassVar[dict[str, str]]  # "module:Class" by name, imported only when used

    kind: str = ""

    @classmethod
    def is_extensible(cls) -> bool:
        return cls.family in ("algorithm", "optimizer", "quantizer", "code")

    @classmethod
    def infer_kind(cls, keys: Mapping[str, Any]) -> str | None:
        """The kind that applies when `kind` is omitted."""
        return None

    @classmethod
    def list_kinds(cls) -> dict[str, str]:
        from importlib.metadata import entry_points

        return {entry.name: entry.value for entry in entry_points(group=f"qnet.{cls.family}s")} | cls.builtin

    @classmethod
    def load_kind(cls, name: str) -> type[Self]:
        if ":" in name and cls.is_extensible():
            loaded = _python_classes.get(name) or import_object(name)
            if not (isinstance(loaded, type) and issubclass(loaded, cls)):
                raise ValueError(f"{name} is not a subclass of {cls.__module__}.{cls.__name__}")
            return loaded
        reference = cls.builtin.get(name) or cls.list_kinds().get(name)
        if reference is None:
            remedy = format_suggestion(name, cls.list_kinds())
            raise ValueError(f"unknown {cls.family} kind '{name}'; {remedy}")
        return resolve_name(reference)

    @classmethod
    def get_kind_name(cls, keys: Mapping[str, Any]) -> str:
        """The normalized `kind` of a section."""
        if isinstance(keys.get("kind"), type):
            return cls._register_class(keys["kind"])
        name = str(keys.get("kind") or cls.infer_kind(keys) or "").strip()
        if not name:
            raise ValueError(f"'kind' is missing; {format_suggestion('', cls.list_kinds())}")
        return name if ":" in name else name.lower().replace("_", "-")

    @model_validator(mode="wrap")
    @classmethod
    def _dispatch_kind(
        cls, value: Any, validate: pydantic.ModelWrapValidatorHandler[Self], info: ValidationInfo
    ) -> Self:
        if isinstance(value, str) or (isinstance(value, type) and cls.is_extensible()):
            value = {"kind": value}
        if Kind not in cls.__bases__:
            return validate(value)
        if isinstance(value, cls) and cls.is_extensible():
            kind = value.kind if ":" in value.kind else cls._register_class(type(value))
            return value.model_copy(update={"kind": kind})
        if not isinstance(value, Mapping):
            return validate(value)
        name = cls.get_kind_name(value)
        if (":" in name or name.endswith(".py")) and cls.is_extensible():
            name = name if name.startswith("<") else resolve_reference(name, info)
        return cls.load_kind(name).model_validate({**value, "kind": name}, context=info.context)

    @classmethod
    def _register_class(cls, kind_class: Any) -> str:
        """The `kind` by which this process finds a class that was given from Python."""
        name = f"<{kind_class.__module__}:{kind_class.__qualname__}>"
        if _python_classes.get(name) is not kind_class and issubclass(kind_class, cls):
            kind = kind_class.model_fields["kind"].default
            if (kind in cls.builtin or kind in cls.list_kinds()) and cls.load_kind(kind) is kind_class:
                return kind
        _python_classes[name] = kind_class
        return name
