"""Reads experiment definitions from YAML or JSON, as their author meant them.

Where a name is expected, a value keeps its spelling: the arms `no`, `on`, `007` and `1.10` are just
that. Elsewhere only `true`, `false`, `null` and plain decimal numbers are anything but text.
"""

import json
import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import yaml

from service.cli.files import remark
from service.files.tables import TableError, open_text, tidy

_NAMES = ("name", "control", "arms/#", "arms/#/name", "context/*/#")
_SWITCHES = ("confirm", "reward/clip", "arms/#/paused")
_TRUTHS = {"true": True, "false": False}
_SWITCH_WORDS = _TRUTHS | {"yes": True, "no": False, "on": True, "off": False}
_NULLS = ("", "~", "null", "Null", "NULL")
_INTEGER = re.compile(r"[+-]?(0|[1-9][0-9]{0,99})")
_NUMBER = re.compile(r"[+-]?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?")
_MOST_REPEATED = 1_000_000
"""Values in all that YAML aliases may stand for. Nested ones can multiply without end."""
_QUOTES = "\u2018\u201c\u201e"
"""The opening ones that word processors put in the place of straight quotes."""
_WANTED = "definitions are plain text, in YAML or JSON"
_SHAPE = "should hold experiments by name, like `banner: {arms: [red, green]}`"


@dataclass(frozen=True)
class Declared:
    name: str
    definition: dict[str, Any]
    source: str
    line: int | None

    def error(self, cause: str) -> TableError:
        return TableError(self.source, self.line, f"{self.name!r}: {cause}")


class _Bare(str):
    """An unquoted value, whose type depends on where it stands."""


class _Mapping(dict[str, Any]):
    line: int | None = None


def read_definitions(source: str, name: str | None = None) -> list[Declared]:
    """`name` is for a file that holds one definition without a name; the default is the file's."""
    with open_text(source, wanted=_WANTED) as lines:
        text = "".join(lines)
    is_json = source.lower().endswith((".json", ".json.gz")) or (
        source == "-" and re.match(r'[\s[]*\{\s*"', text)
    )
    try:
        documents = (
            [_json(source, text)] if is_json and text else list(_Yaml(source).documents(text))
        )
        found = [each for document in documents for each in _declared(source, document, name)]
    except RecursionError:
        raise TableError(source, None, "values are nested too deeply") from None
    if not found:
        raise TableError(source, None, f"the file is empty; it {_SHAPE}")
    if name is not None and [each.name for each in found] != [name]:
        raise TableError(source, None, "the file names its experiments; leave out --name")
    for each in found:
        for odd in filter(_is_odd, _names_in(each)):
            remark(f"{each.name!r}: requests must spell {odd!r} as it is here, which is {odd!a}")
    return found


def _names_in(declared: Declared) -> Iterator[object]:
    yield declared.name
    arms, context = (declared.definition.get(field) for field in ("arms", "context"))
    for arm in arms if isinstance(arms, list) else ():
        yield arm.get("name") if isinstance(arm, dict) else arm
    for feature, kind in context.items() if isinstance(context, dict) else ():
        yield from (feature, *kind) if isinstance(kind, list) else (feature,)


def _is_odd(name: object) -> bool:
    """Whether it is not the name that someone who read it would type."""
    return isinstance(name, str) and (tidy(name) != name or name.startswith(tuple(_QUOTES)))


def _declared(source: str, document: Any, name: str | None) -> Iterator[Declared]:
    if isinstance(document, list):
        for item in document:
            if not (isinstance(item, dict) and "name" in item):
                raise TableError(source, getattr(item, "line", None), "each item needs a `name`")
            yield from _declared(source, item, name)
    elif not isinstance(document, _Mapping):
        raise TableError(source, None, f"the file {_SHAPE}")
    elif any(not isinstance(document.get(field, {}), dict) for field in ("arms", "name")):
        definition = _typed(document)
        name = definition.pop(
            "name", name or (Path(source.removesuffix(".gz")).stem if source != "-" else None)
        )
        if not isinstance(name, str) or not name:
            raise TableError(source, document.line, "the experiment needs a `name`, or --name")
        yield Declared(name, definition, source, document.line)
    elif "experiments" in document and len(_public(document)) == 1:
        yield from _declared(source, document["experiments"], name)
    else:
        for key, value in _public(document).items():
            if not isinstance(value, _Mapping):
                cause = f"{key!r} is not an experiment with `arms`; the file {_SHAPE}"
                raise TableError(source, document.line, cause)
            yield Declared(key, _typed(value), source, value.line)


def _public(document: _Mapping) -> dict[str, Any]:
    """As in Compose files, a key that starts with `x-` only holds anchors for others to merge."""
    return {key: value for key, value in document.items() if not key.startswith("x-")}


def _typed(value: Any, path: tuple[str, ...] = ()) -> Any:
    if isinstance(value, dict):
        return {key: _typed(item, (*path, key)) for key, item in value.items()}
    if isinstance(value, list):
        return [_typed(item, (*path, "#")) for item in value]
    if not isinstance(value, _Bare):
        return value
    place, text = "/".join(path), str(value)
    if any(fnmatchcase(place, pattern) for pattern in _NAMES):
        return None if place == "control" and text in _NULLS else text
    if text in _NULLS:
        return None
    if _INTEGER.fullmatch(text):
        return int(text)
    if _NUMBER.fullmatch(text) and math.isfinite(float(text)):
        return float(text)
    return (_SWITCH_WORDS if place in _SWITCHES else _TRUTHS).get(text.lower(), text)


def _mapping(source: str, pairs: Iterable[tuple[str, Any, int | None]]) -> _Mapping:
    mapping = _Mapping()
    for key, value, line in pairs:
        if key in mapping:
            raise TableError(source, line, f"{key!r} is given twice; remove one")
        mapping[key] = value
    return mapping


def _json(source: str, text: str) -> Any:
    def refuse(constant: str) -> None:
        raise TableError(source, None, f"{constant} is not a JSON number")

    try:
        return json.loads(
            text,
            parse_float=_Bare,
            parse_int=_Bare,
            parse_constant=refuse,
            object_pairs_hook=lambda pairs: _mapping(source, ((*pair, None) for pair in pairs)),
        )
    except json.JSONDecodeError as error:
        raise TableError(source, error.lineno, f"not valid JSON ({error.msg})") from None


class _Yaml:
    """Builds values from YAML's nodes, since its own constructors would guess their types."""

    def __init__(self, source: str) -> None:
        self._source = source
        self._seen: set[yaml.Node] = set()
        self._repeated = 0

    def documents(self, text: str) -> Iterator[Any]:
        try:
            for node in yaml.compose_all(text, yaml.SafeLoader):
                if node.value != "":
                    yield self._value(node)
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else None
            fix = "; indent with spaces" if "'\\t'" in str(error.problem) else ""
            if not fix and "\u00a0" in text:
                first = text.count("\n", 0, text.index("\u00a0")) + 1
                fix = f"; line {first} has a no-break space, which YAML does not take for a space"
            raise TableError(self._source, line, f"not valid YAML ({error.problem}){fix}") from None
        except yaml.reader.ReaderError as error:
            line = text.count("\n", 0, error.position) + 1
            raise TableError(self._source, line, f"not valid YAML ({error.reason})") from None

    def _value(self, node: yaml.Node) -> Any:
        line = node.start_mark.line + 1
        self._repeated += node in self._seen
        self._seen.add(node)
        if self._repeated > _MOST_REPEATED:
            raise TableError(self._source, line, "aliases expand to too many values")
        if not node.tag.startswith("tag:yaml.org,2002:") or "python/" in node.tag:
            raise TableError(self._source, line, f"{node.tag} reads as a tag; put it in quotes")
        if isinstance(node, yaml.ScalarNode):
            self._check_spaces(node)
            # YAML 1.1 takes 1e-3 for text, but whoever writes it means a number.
            is_text = node.tag.endswith(":str") and not _NUMBER.fullmatch(node.value)
            return node.value if node.style or is_text else _Bare(node.value)
        if isinstance(node, yaml.SequenceNode):
            return [self._value(item) for item in node.value]
        mapping = _mapping(self._source, (self._pair(*pair) for pair in node.value))
        merged = mapping.pop("<<", [])
        for other in merged if isinstance(merged, list) else [merged]:
            if not isinstance(other, dict):
                raise TableError(self._source, line, "only a mapping can be merged with <<")
            mapping.update({key: value for key, value in other.items() if key not in mapping})
        mapping.line = line
        return mapping

    def _pair(self, key: yaml.Node, value: yaml.Node) -> tuple[str, Any, int]:
        line = key.start_mark.line + 1
        if not isinstance(key, yaml.ScalarNode):
            raise TableError(
                self._source, line, "a key should be text; is a {{template}} unfilled?"
            )
        self._check_spaces(key)
        return key.value, self._value(value), line

    def _check_spaces(self, node: yaml.ScalarNode) -> None:
        """Text copied from a web page has them for indents, and after commas and colons."""
        text = node.value
        if not node.style and (text != text.strip("\u00a0") or re.match(r"\w+:\u00a0", text)):
            cause = (
                f"{text[:60]!r} has a no-break space, which YAML does not take for a space; "
                "type a plain one, or put the text in quotes"
            )
            raise TableError(self._source, node.start_mark.line + 1, cause)
