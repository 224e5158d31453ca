"""Any-text categories: the first values seen get a column each, and later ones share the rest.

A row of `words` holds the hashes of one category's values, plus one so that zero is a free place.
New values never move an old one to another column, so no sum has to be carried over.
"""

import numpy as np

from policies.core.problem import MISSING, Floats, Ints


def shared_of(columns: int) -> int:
    """How many of a category's columns are shared by hash: the last sixth."""
    return max(columns // 6, 1)


def _named(words: Floats) -> Floats:
    """The places that go to a single value."""
    return words[:, : words.shape[1] - shared_of(words.shape[1])]


def encode(hashes: Ints, words: Floats) -> Ints:
    """The column of each of (n, texts) hashes within its category, or MISSING."""
    named = _named(words)
    matches = (hashes + 1)[:, :, None] == named
    shared = named.shape[1] + hashes % (words.shape[1] - named.shape[1])
    unnamed = np.where(named[:, -1] > 0, shared, MISSING)
    columns = np.where(matches.any(axis=2), matches.argmax(axis=2), unnamed)
    return np.where(hashes == MISSING, MISSING, columns)


def observe(hashes: Ints, words: Floats) -> None:
    """Give the free places to new values, in order of arrival."""
    new = (encode(hashes, words) == MISSING) & (hashes != MISSING)
    for text in np.flatnonzero(new.any(axis=0)):
        named = _named(words)[text]
        free = named[np.count_nonzero(named) :]
        arrivals = list(dict.fromkeys(hashes[new[:, text], text].tolist()))[: len(free)]
        free[: len(arrivals)] = np.add(arrivals, 1)


def fewer(words: Floats, columns: int) -> tuple[Floats, Ints]:
    """One category's words in fewer columns, and the new column of each old one.

    The new number of shared columns must divide the old, so that their values stay together.
    """
    named, shared = _named(words[None])[0], shared_of(columns)
    kept = np.append(named[: columns - shared], np.zeros(shared))
    hashes = np.append(named - 1, np.arange(len(words) - len(named))).astype(np.int64)
    places = columns - shared + hashes % shared
    places[: columns - shared] = np.arange(columns - shared)
    return kept, places
