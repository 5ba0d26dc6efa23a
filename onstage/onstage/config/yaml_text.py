"""Reading settings from YAML files and `key=value` words, however they were saved."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ruamel import yaml
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from onstage_protos.runtime.errors import InputError
from onstage_protos.runtime.settings import merge
from onstage_protos.runtime.text import decode

MAX_FILE_BYTES = 1 << 20
_MAX_NODES = 100_000

# To YAML 1.2 these are text. But as an env's argument, the text "no" would be true.
_SWITCHES = {"yes": True, "on": True, "no": False, "off": False}
_QUOTED_OR_BLANK = re.compile(r"""("[^"\n]*"|'[^'\n]*')|[\t\u00a0]""")


class _Reader:
    """Builds values from YAML's nodes, noting each key's line."""

    def __init__(self, source: str) -> None:
        self.lines: dict[str, int] = {}
        self._source = source
        self._nodes = 0
        self._yaml = yaml.YAML(typ="safe", pure=True)

    def read(self, text: str, path: str = "") -> Any:
        try:
            node = self._yaml.compose(text)
            return None if node is None else self._value(node, path)
        except MarkedYAMLError as error:
            mark = error.context_mark or error.problem_mark
            problem = ", ".join(filter(None, (error.context, error.problem)))
            raise self._error(mark.line + 1 if mark else 1, problem) from None
        except RecursionError:
            raise InputError(f"{self._source} is nested too deeply") from None
        except (YAMLError, ValueError, KeyError, AttributeError) as error:
            if isinstance(error, InputError):
                raise
            raise InputError(f"{self._source} is not YAML: {str(error).splitlines()[0]}") from None

    def _error(self, line: int, problem: str) -> InputError:
        return InputError(f"{self._source}, line {line}: {problem}")

    def _scalar(self, node: Any) -> Any:
        if node.style is None:  # Not in quotes.
            if node.value == "None":
                return None
            if node.value.lower() in _SWITCHES:
                return _SWITCHES[node.value.lower()]
        if node.tag.endswith((":timestamp", ":value")):  # Dates and `=`, which JSON lacks.
            return node.value
        return self._yaml.constructor.construct_object(node)

    def _value(self, node: yaml.Node, path: str) -> Any:
        self._nodes += 1
        if self._nodes > _MAX_NODES:
            raise InputError(f"{self._source} holds more than {_MAX_NODES:,} values")
        if isinstance(node, yaml.SequenceNode):
            return [self._value(item, f"{path}[{i}]") for i, item in enumerate(node.value)]
        if not isinstance(node, yaml.MappingNode):
            return self._scalar(node)
        tree: dict[str, Any] = {}
        for key_node, value_node in node.value:
            line = key_node.start_mark.line + 1
            if not isinstance(key_node, yaml.ScalarNode):
                raise self._error(line, "a key must be a plain name")
            key = f"{path}.{key_node.value}".removeprefix(".")
            if key in self.lines:
                raise self._error(line, f"'{key}' is set twice, here and on line {self.lines[key]}")
            self.lines[key] = line
            value = self._value(value_node, key)
            if value is None and not path and "." not in key:
                continue  # A section with nothing under it.
            is_setting = "." not in path  # Deeper keys are an env's own, and may hold dots.
            tree = merge(
                tree, nest(key_node.value, value) if is_setting else {key_node.value: value}
            )
        return tree


def nest(dotted: str, value: Any) -> dict[str, Any]:
    """`a.b`, 1 gives {"a": {"b": 1}}."""
    for name in reversed(dotted.split(".")):
        value = {name: value}
    return value


def read_file(path: Path) -> tuple[dict[str, Any], dict[str, int]]:
    """The file's tree, and the line of each dotted key in it."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"can't read {path}: {error.strerror}") from None
    if len(data) > MAX_FILE_BYTES:
        raise InputError(f"{path} is over {MAX_FILE_BYTES >> 20} MiB, too large for settings")
    return read_text(decode(data), path)


def read_text(text: str, path: Path) -> tuple[dict[str, Any], dict[str, int]]:
    """As `read_file`, given the file's text."""
    text = re.sub(r"\r\n?", "\n", text)
    text = re.sub(r"(?m)^[ \t]+", lambda indent: indent[0].expandtabs(4), text)
    text = _QUOTED_OR_BLANK.sub(lambda match: match[1] or " ", text)
    reader = _Reader(str(path))
    tree = reader.read(text)
    if not isinstance(tree, dict) or not tree:
        raise InputError(f"{path} holds no settings. Its lines look like `preset: halfcheetah`")
    return tree, reader.lines


def read_value(text: str) -> Any:
    """Only what looks like YAML is parsed, so that a path may hold `#` or `: `."""
    is_yaml = re.fullmatch(r"""[\[{"'].*|[-+]?[\w.~][\w.+-]*""", text)
    return _Reader(f"the value {text}").read(text, "section.key") if is_yaml else text


def read_words(words: Iterable[str]) -> dict[str, Any]:
    """`key=value` words as a tree. Values are YAML, and the last of a repeated key wins."""
    tree: dict[str, Any] = {}
    for word in words:
        key, equals, text = word.partition("=")
        if not (key and equals and text):
            raise InputError(f"expected key=value, such as algo.lr=1e-3, not '{word}'")
        tree = merge(tree, nest(key, read_value(text)))
    return tree


def read_keywords(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Python's form: `algo={"lr": 1e-3}` or `**{"algo.lr": 1e-3}`."""
    tree: dict[str, Any] = {}
    for key, value in keywords.items():
        tree = merge(tree, nest(key, _plain(value)))
    return tree


def _plain(value: Any) -> Any:
    """Tuples, paths and NumPy values, as what a YAML file would give."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, Path):
        return str(value)
    return value.tolist() if hasattr(value, "tolist") else value
