"""The base of every section of settings, and the messages for wrong ones."""

import copy
import re
from collections.abc import Mapping
from typing import Annotated, Any, Self, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, field_validator
from pydantic_core import to_jsonable_python

from onstage_protos.runtime.errors import InputError, suggestion


class SettingError(InputError):
    """A wrong key or value. `key` is its dotted name, so that a file's line can be found."""

    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


class UnknownSettingError(SettingError):
    def __init__(self, key: str, valid: Mapping[str, str], hint: str = "") -> None:
        """`valid` maps each name worth offering to its dotted key. A `hint` is said instead."""
        name = key.rpartition(".")[2]
        self.has_exact_hint = valid.get(name, key) != key
        others = [other for other in valid.values() if other != key]
        meant = (
            f" Did you mean '{valid[name]}'?" if self.has_exact_hint else suggestion(key, others)
        )
        self.hint = hint or meant.strip()
        super().__init__(key, f"unknown setting '{key}'. {self.hint}".rstrip())


class Settings(BaseModel):
    """A field's description is its documentation: `onstage presets` and the manual print it."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @field_validator("*", mode="before")
    @classmethod
    def _true_is_not_a_number(cls, value: Any, info: ValidationInfo) -> Any:
        wanted = cls.model_fields[info.field_name or ""].annotation
        if isinstance(value, bool) and bool not in (wanted, *get_args(wanted)):
            raise ValueError("this setting can't be true or false")
        return value

    @classmethod
    def names(cls, section: str) -> dict[str, str]:
        """Maps each field, and the names that other libraries give it, to its dotted key."""
        names = {}
        for name, field in cls.model_fields.items():
            extra: Any = field.json_schema_extra or {}
            for alias in (name, *extra.get("elsewhere", ())):
                names[alias] = f"{section}.{name}"
        return names

    @classmethod
    def with_default(cls, key: str, default: Any) -> Any:
        """One of its fields, with its limits and its description, for a subclass to declare."""
        field = copy.copy(cls.model_fields[key])
        field.default = default
        return field

    @classmethod
    def defaults(cls) -> dict[str, Any]:
        """The default of each optional field, as a JSON value."""
        own = {name: f.default for name, f in cls.model_fields.items() if not f.is_required()}
        return to_jsonable_python(own)

    @classmethod
    def parse(cls, section: str, values: Mapping[str, Any]) -> Self:
        """Validates `values`, or raises a SettingError that names the first wrong one."""
        try:
            return cls.model_validate(values)
        except ValidationError as invalid:
            error = invalid.errors()[0]
        key = ".".join([section, *map(str, error["loc"][:1])])
        reason = error["msg"].removeprefix("Value error, ").removeprefix("Input ")
        if error["type"] == "extra_forbidden":
            raise UnknownSettingError(key, cls.names(section))
        if not error["loc"]:
            raise SettingError(key, reason)
        raise SettingError(key, f"bad value {error['input']!r:.80} for '{key}': {reason}")


Share = Annotated[float, Field(ge=0, le=1)]


def name_copy(file_name: str, gzipped_base64: str) -> str:
    """The value of a setting that keeps a copy of a file."""
    return f"{file_name}#{gzipped_base64}"


def essence(value: Any) -> Any:
    """A setting's value for comparisons. For a copy of a file, it drops the file's name."""
    return re.sub(r"^[^/]*#(?=H4sI)", "", value) if isinstance(value, str) else value


def as_list(given: Any) -> list[Any]:
    """For a setting that takes none, one or several."""
    if given is None:
        return []
    return list(given) if isinstance(given, list | tuple) else [given]


def elsewhere(*names: str) -> dict[str, Any]:
    """For a field's `json_schema_extra`: its names in other libraries, for "Did you mean"."""
    return {"elsewhere": list(names)}


def dotted(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Its innermost values, by names such as `env.kwargs.size`. An empty mapping is a value."""
    flat: dict[str, Any] = {}
    for name, value in tree.items():
        if isinstance(value, Mapping) and value:
            flat |= dotted(value, f"{prefix}{name}.")
        else:
            flat[f"{prefix}{name}"] = value
    return flat


def merge(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """`changes` laid over `base`, at every depth."""
    merged = dict(base)
    for key, value in changes.items():
        both_are_mappings = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        merged[key] = merge(merged[key], value) if both_are_mappings else value
    return merged
