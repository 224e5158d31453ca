"""Names as people spell them: arms, labels and categories.

Spellings that print the same are one name, even if one has a stray space or an accent stored apart
from its letter. Spellings that are only similar, like `red` and `Red`, may be one name or two.
"""

import re
from collections.abc import Callable, Iterable
from difflib import get_close_matches
from unicodedata import normalize

from service.files.tables.cells import AmbiguousError

_UNSEEN = "\u00ad\u200b\u200e\u200f\u202a-\u202e\u2060\ufeff"
_INVISIBLE = re.compile(f"[{_UNSEEN}]")
_MARGINS = re.compile(rf"\A[\s{_UNSEEN}]+|(?<![\s{_UNSEEN}])[\s{_UNSEEN}]+\Z")
_MOST_REMEMBERED = 100_000
"""A column with more spellings than this holds ids, so further spellings are not cached."""


def tidy(text: str) -> str:
    """The text as someone would type it: no outer or no-break spaces, and composed accents."""
    if text.isascii():
        return text.strip()
    return normalize("NFC", _MARGINS.sub("", text).replace("\u00a0", " "))


def _as_printed(text: str) -> str:
    return " ".join(
        (text if text.isascii() else normalize("NFC", _INVISIBLE.sub("", text))).split()
    )


def _loosely(printed: str) -> str:
    """Without case, the width of letters, or a final full stop."""
    return normalize("NFKC", printed).casefold().removesuffix(".")


def _both(one: str, other: str) -> str:
    show = ascii if _as_printed(one) == _as_printed(other) else repr
    return f"{show(one)} and {show(other)}"


class KnownNames:
    """Finds which of some given names a text means."""

    def __init__(
        self,
        names: Iterable[str],
        loose: bool = True,
        trimmed: bool = False,
        remark: Callable[[str], None] = lambda text: None,
    ) -> None:
        """`trimmed`: the texts have lost the spaces around them, as the cells of a CSV have."""
        self._names, self._loose, self._trimmed, self._remark = list(names), loose, trimmed, remark
        self._found: dict[str, str | None] = {}
        self._alike: dict[str, list[str]] = {}
        for name in self._names:
            self._alike.setdefault(_loosely(_as_printed(name)), []).append(name)

    def find(self, text: str) -> str | None:
        if text in self._found:
            return self._found[text]
        printed = _as_printed(text)
        alike = self._alike.get(_loosely(printed), [])
        same = [name for name in alike if _as_printed(name) == printed]
        exact = [name for name in same if (name.strip() if self._trimmed else name) == text]
        found = exact or same or (alike if self._loose else [])
        if len(found) > 1:
            fix = (
                "JSON Lines keeps the spaces around a name" if exact else "spell it as one of them"
            )
            raise AmbiguousError(f"could be either of {_both(*found[:2])}; {fix}")
        if found and not same:
            self._remark(f"{text!r} is read as {found[0]!r}")
        name = found[0] if found else None
        if len(self._found) < _MOST_REMEMBERED:
            self._found[text] = name
        return name

    def suggestion(self, text: str) -> str:
        alike = self._alike.get(_loosely(_as_printed(text)))
        near = alike or get_close_matches(text, self._names, 1)
        return f" (is it {near[0]!r}?)" if near else ""


class FoundNames:
    """Gives each name in a column one spelling, when there is no list of the valid names."""

    def __init__(self, rule: str | None, remark: Callable[[str], None] = lambda text: None) -> None:
        """`rule` is as `Conventions.names`, or "printed" to join only what prints the same."""
        self._rule, self._remark, self.is_exact = rule, remark, rule == "exact"
        self._found: dict[str, str] = {}
        self._first: dict[str, str] = {}

    def find(self, text: str) -> str:
        if text in self._found:
            return self._found[text]
        name = text if self._rule == "exact" else tidy(text)
        printed = _as_printed(name)
        first = self._first.get(key := _loosely(printed), name)
        if first != name:
            if self._rule != "exact" and _as_printed(first) == printed:
                name = first
            elif self._rule == "loose":
                self._remark(f"{_both(first, name)} are read as one; --names exact parts them")
                name = first
            elif self._rule:
                self._remark(f"{_both(first, name)} are read as two; --names loose joins them")
            else:
                raise AmbiguousError(
                    f"is also spelled {first!r}; pass --names loose if they are the same, "
                    "or --names exact if not"
                )
        elif self._rule == "exact" and tidy(text) != text:
            self._remark(f"{text!a} is kept as it is spelled; --names loose tidies it")
        if len(self._found) < _MOST_REMEMBERED:
            self._found[text], self._first[key] = name, first
        return name
