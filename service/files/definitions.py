"""Reads experiment definitions from YAML or JSON, as their author meant them.

Where a name is expected, a value keeps its spelling: the arms `no`, `on`, `007` and `1.10` are just
that. Elsewhere only `true`, `false`, `null` and plain decimal numbers are anything but text.
"""

import json
import math
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import yaml

from service.files.tables.names import tidy
from service.files.tables.text import FileError, open_text

_NAME_PATHS = ("name", "control", "arms/#", "arms/#/name", "context/*/#", "items/*/#")
_SWITCH_PATHS = ("confirm", "reward/clip", "arms/#/paused")
_BOOLEANS = {"true": True, "false": False}
_SWITCH_WORDS = _BOOLEANS | {"yes": True, "no": False, "on": True, "off": False}
_NULLS = ("", "~", "null", "Null", "NULL")
_INTEGER = re.compile(r"[+-]?(0|[1-9][0-9]{0,99})")
_NUMBER = re.compile(r"[+-]?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?")
_MOST_REPEATED = 1_000_000
"""How many values YAML aliases may stand for in all. Nested aliases grow exponentially."""
_CURLY_QUOTES = "\u2018\u201c\u201e"
_FORMAT_HINT = "definitions are plain text, in YAML or JSON"
_SHAPE_HINT = "should hold experiments by name, like `banner: {arms: [red, green]}`"


@dataclass(frozen=True)
class NamedDefinition:
    """One experiment's definition, and where in which file it was found."""

    name: str
    definition: dict[str, Any]
    source: str
    line: int | None

    def error(self, cause: str) -> FileError:
        return FileError(self.source, self.line, f"{self.name!r}: {cause}")


class _Unquoted(str):
    """An unquoted value, whose type depends on where it stands."""


class _Mapping(dict[str, Any]):
    """A mapping that knows its line."""

    line: int | None = None


def read_definitions(
    sources: Iterable[str], name: str | None, remark: Callable[[str], None]
) -> dict[str, NamedDefinition]:
    """`name` is for a file with one unnamed definition, which otherwise takes the file's name."""
    found: dict[str, NamedDefinition] = {}
    for each in (each for source in sources for each in _read_file(source, name, remark)):
        if found.setdefault(each.name, each) is not each:
            raise each.error(f"it is already defined in {found[each.name].source}")
    return found


def _read_file(
    source: str, name: str | None, remark: Callable[[str], None]
) -> list[NamedDefinition]:
    with open_text(source, wanted=_FORMAT_HINT) as lines:
        text = "".join(lines)
    is_json = source.lower().endswith((".json", ".json.gz")) or (
        source == "-" and re.match(r'[\s[]*\{\s*"', text)
    )
    try:
        documents = (
            [_json(source, text)] if is_json and text else list(_YamlReader(source).documents(text))
        )
        found = [each for document in documents for each in _definitions_in(source, document, name)]
    except RecursionError:
        raise FileError(source, None, "values are nested too deeply") from None
    if not found:
        raise FileError(source, None, f"the file is empty; it {_SHAPE_HINT}")
    if name is not None and [each.name for each in found] != [name]:
        raise FileError(source, None, "the file names its experiments; leave out --name")
    for each in found:
        for odd in filter(_is_odd, _names_in(each)):
            remark(f"{each.name!r}: requests must spell {odd!r} as it is here, which is {odd!a}")
    return found


def _names_in(named: NamedDefinition) -> Iterator[object]:
    yield named.name
    arms = named.definition.get("arms")
    for arm in arms if isinstance(arms, list) else ():
        yield arm.get("name") if isinstance(arm, dict) else arm
    for features in map(named.definition.get, ("context", "items")):
        for feature, kind in features.items() if isinstance(features, dict) else ():
            yield from (feature, *kind) if isinstance(kind, list) else (feature,)


def _is_odd(name: object) -> bool:
    """Whether someone who read the name would type it differently."""
    return isinstance(name, str) and (tidy(name) != name or name.startswith(tuple(_CURLY_QUOTES)))


def _definitions_in(source: str, document: Any, name: str | None) -> Iterator[NamedDefinition]:
    if isinstance(document, list):
        for item in document:
            if not (isinstance(item, dict) and "name" in item):
                raise FileError(source, getattr(item, "line", None), "each item needs a `name`")
            yield from _definitions_in(source, item, name)
    elif not isinstance(document, _Mapping):
        raise FileError(source, None, f"the file {_SHAPE_HINT}")
    elif any(not isinstance(document.get(field, {}), dict) for field in ("arms", "name")):
        definition = _typed(document)
        name = definition.pop(
            "name", name or (Path(source.removesuffix(".gz")).stem if source != "-" else None)
        )
        if not isinstance(name, str) or not name:
            raise FileError(source, document.line, "the experiment needs a `name`, or --name")
        yield NamedDefinition(name, definition, source, document.line)
    elif "experiments" in document and len(_without_anchors(document)) == 1:
        yield from _definitions_in(source, document["experiments"], name)
    else:
        for key, value in _without_anchors(document).items():
            if not isinstance(value, _Mapping):
                cause = f"{key!r} is not an experiment with `arms`; the file {_SHAPE_HINT}"
                raise FileError(source, document.line, cause)
            yield NamedDefinition(key, _typed(value), source, value.line)


def _without_anchors(document: _Mapping) -> dict[str, Any]:
    """As in Compose files, a key that starts with `x-` only holds anchors for others to merge."""
    return {key: value for key, value in document.items() if not key.startswith("x-")}


def _typed(value: Any, path: tuple[str, ...] = ()) -> Any:
    """Gives each unquoted value its type. In a path, # stands for any item of a list."""
    if isinstance(value, dict):
        return {key: _typed(item, (*path, key)) for key, item in value.items()}
    if isinstance(value, list):
        return [_typed(item, (*path, "#")) for item in value]
    if not isinstance(value, _Unquoted):
        return value
    place, text = "/".join(path), str(value)
    if any(fnmatchcase(place, pattern) for pattern in _NAME_PATHS):
        return None if place == "control" and text in _NULLS else text
    if text in _NULLS:
        return None
    if _INTEGER.fullmatch(text):
        return int(text)
    if _NUMBER.fullmatch(text) and math.isfinite(float(text)):
        return float(text)
    return (_SWITCH_WORDS if place in _SWITCH_PATHS else _BOOLEANS).get(text.lower(), text)


def _mapping(source: str, pairs: Iterable[tuple[str, Any, int | None]]) -> _Mapping:
    mapping = _Mapping()
    for key, value, line in pairs:
        if key in mapping:
            raise FileError(source, line, f"{key!r} is given twice; remove one")
        mapping[key] = value
    return mapping


def _json(source: str, text: str) -> Any:
    def refuse(constant: str) -> None:
        raise FileError(source, None, f"{constant} is not a JSON number")

    try:
        return json.loads(
            text,
            parse_float=_Unquoted,
            parse_int=_Unquoted,
            parse_constant=refuse,
            object_pairs_hook=lambda pairs: _mapping(source, ((*pair, None) for pair in pairs)),
        )
    except json.JSONDecodeError as error:
        raise FileError(source, error.lineno, f"not valid JSON ({error.msg})") from None


class _YamlReader:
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
            raise FileError(self._source, line, f"not valid YAML ({error.problem}){fix}") from None
        except yaml.reader.ReaderError as error:
            line = text.count("\n", 0, error.position) + 1
            raise FileError(self._source, line, f"not valid YAML ({error.reason})") from None

    def _value(self, node: yaml.Node) -> Any:
        line = node.start_mark.line + 1
        self._repeated += node in self._seen
        self._seen.add(node)
        if self._repeated > _MOST_REPEATED:
            raise FileError(self._source, line, "aliases expand to too many values")
        if not node.tag.startswith("tag:yaml.org,2002:") or "python/" in node.tag:
            raise FileError(self._source, line, f"{node.tag} reads as a tag; put it in quotes")
        if isinstance(node, yaml.ScalarNode):
            self._check_spaces(node)
            # YAML 1.1 takes 1e-3 for text, but whoever writes it means a number.
            is_text = node.tag.endswith(":str") and not _NUMBER.fullmatch(node.value)
            return node.value if node.style or is_text else _Unquoted(node.value)
        if isinstance(node, yaml.SequenceNode):
            return [self._value(item) for item in node.value]
        mapping = _mapping(self._source, (self._pair(*pair) for pair in node.value))
        merged = mapping.pop("<<", [])
        for other in merged if isinstance(merged, list) else [merged]:
            if not isinstance(other, dict):
                raise FileError(self._source, line, "only a mapping can be merged with <<")
            mapping.update({key: value for key, value in other.items() if key not in mapping})
        mapping.line = line
        return mapping

    def _pair(self, key: yaml.Node, value: yaml.Node) -> tuple[str, Any, int]:
        line = key.start_mark.line + 1
        if not isinstance(key, yaml.ScalarNode):
            raise FileError(self._source, line, "a key should be text; is a {{template}} unfilled?")
        self._check_spaces(key)
        return key.value, self._value(value), line

    def _check_spaces(self, node: yaml.ScalarNode) -> None:
        """Refuses no-break spaces, which text copied from a web page has in place of plain ones."""
        text = node.value
        if not node.style and (text != text.strip("\u00a0") or re.match(r"\w+:\u00a0", text)):
            cause = (
                f"{text[:60]!r} has a no-break space, which YAML does not take for a space; "
                "type a plain one, or put the text in quotes"
            )
            raise FileError(self._source, node.start_mark.line + 1, cause)
