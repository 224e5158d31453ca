"""From a request's context to its stored form, and from that to a policy's arrays."""

import math
import struct
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any
from zlib import crc32

import numpy as np

from policies.core.problem import MISSING, Contexts
from policies.items.table import FeatureKinds
from service.domain import limits
from service.domain.definition import Feature
from service.domain.errors import InvalidRequest

StoredContext = Sequence[Any]
"""The numbers as packed doubles, then each category's text or None."""

_KEYS_NOTED = 20
_NUMBER_TYPES = {float, int, bool}


class ContextCodec:
    """Checks and converts the contexts of one experiment.

    Features and their listed values are sorted, so reordering them in a definition changes nothing.
    """

    def __init__(self, features: Mapping[str, Feature], field: str = "context") -> None:
        """`field` is where a request has the values. Items' features use this class too."""
        self._declared, self._field = features.keys(), field
        self.numbers = sorted(name for name, kind in features.items() if kind == "number")
        self.categories = {
            name: {value: code for code, value in enumerate(sorted(kind))}
            if isinstance(kind, list)
            else None
            for name, kind in sorted(features.items())
            if kind != "number"
        }
        sizes = (len(codes) if codes else None for codes in self.categories.values())
        self.kinds = FeatureKinds(len(self.numbers), tuple(sizes))
        self._doubles = struct.Struct(f"<{len(self.numbers)}d")
        missing = self._doubles.pack(*[math.nan] * len(self.numbers))
        self._neutral: StoredContext = [missing, *[None] * len(self.categories)]

    def store(self, context: Mapping[str, Any], ignored: list[str]) -> StoredContext | None:
        """Adds the undeclared keys, and the values that a list lacks, to `ignored`."""
        if not context.keys() <= self._declared:
            undeclared = (key for key in context if key not in self._declared)
            ignored += [key[: limits.NAME_LENGTH] for key in islice(undeclared, _KEYS_NOTED)]
        if not self._declared:
            return None
        stored: list[Any] = [self._pack_numbers(context) if self.numbers else b""]
        for name, codes in self.categories.items():
            text = context.get(name)
            if text is not None and (type(text) is not str or len(text) > limits.NAME_LENGTH):
                text = _as_text(f"{self._field}.{name}", text)
            if codes is not None and text is not None and text not in codes:
                ignored.append(f"{name}={text}")
            stored.append(text)
        return stored

    def arrays(self, rows: Sequence[StoredContext | None]) -> Contexts:
        packed, *columns = zip(*[row or self._neutral for row in rows], strict=True)
        numbers = np.frombuffer(b"".join(packed))
        categories = np.empty((len(rows), len(self.categories)), dtype=np.int64)
        for column, (codes, texts) in enumerate(
            zip(self.categories.values(), columns, strict=True)
        ):
            categories[:, column] = (
                [MISSING if text is None else crc32(text.encode()) >> 1 for text in texts]
                if codes is None
                else [codes.get(text, MISSING) for text in texts]
            )
        return Contexts(numbers.reshape(len(rows), len(self.numbers)), categories)

    def values(self, stored: StoredContext) -> dict[str, Any]:
        packed, *texts = stored
        numbers = zip(self.numbers, self._doubles.unpack(packed), strict=True)
        return {name: number for name, number in numbers if not math.isnan(number)} | {
            name: text
            for name, text in zip(self.categories, texts, strict=True)
            if text is not None
        }

    def _pack_numbers(self, context: Mapping[str, Any]) -> bytes:
        values: list[Any] = list(map(context.get, self.numbers))
        try:
            if math.isfinite(sum(values)):
                return self._doubles.pack(*values)
        except (TypeError, OverflowError, struct.error):
            pass
        fields = (f"{self._field}.{name}" for name in self.numbers)
        return self._doubles.pack(*map(_as_number, fields, values))


def approximate_bytes(stored: StoredContext) -> int:
    return len(stored[0]) + 16 * len(stored)


def _as_number(field: str, value: Any) -> float:
    if value is None:
        return math.nan
    if type(value) not in _NUMBER_TYPES or not abs(value) <= 1.7e308:
        raise InvalidRequest(f"{field}: is declared a number; send a finite one, or null.")
    return float(value)


def _as_text(field: str, value: object) -> str:
    text = str(value).lower() if type(value) in _NUMBER_TYPES else None
    if text is None or len(text) > limits.NAME_LENGTH:
        raise InvalidRequest(
            f"{field}: is declared a category; send text of up to {limits.NAME_LENGTH} "
            "characters, or null."
        )
    return text
