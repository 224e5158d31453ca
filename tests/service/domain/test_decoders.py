"""Decision ids and stored records survive a round trip, and no other bytes pass for them."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from service.domain.parsing import _too_deep
from service.store.format import cells, records
from service.store.format.ids import Signer, parse_id
from service.store.format.records import Chunk, Details

SIGNER = Signer(b"experime", bytes(range(32)))
tokens = st.binary(min_size=4, max_size=4)
ID_LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_+/= \né"


@given(tokens, tokens, st.integers(0, 2**48 - 2))
def test_an_id_says_where_its_decision_is(epoch, token, number):
    (text,) = SIGNER.issue(epoch, token, number, number + 1)
    id_ = parse_id(text)
    assert id_[:4] == (b"experime", epoch, token, number)
    assert SIGNER.issued(id_.raw)
    assert not Signer(b"experime", bytes(32)).issued(id_.raw)


@given(st.integers(0, 44), st.integers(0, 3), st.text(ID_LETTERS, max_size=3))
def test_no_edit_of_an_id_passes(start, length, put):
    (real,) = SIGNER.issue(b"\xfb\xff\xfe\xfb", b"\xff" * 4, 7, 8)
    edited = real[:start] + put + real[start + length :]
    id_ = parse_id(edited)
    assert (id_ is not None and SIGNER.issued(id_.raw)) == (edited == real)


@given(st.sets(st.integers(0, 300) | st.integers(0, 2**32 - 1), min_size=1))
def test_a_set_of_arms_survives_packing(ids):
    packed = records.pack_ids(np.array(sorted(ids)))
    assert records.unpack_ids(packed).tolist() == sorted(ids)
    assert len(packed) <= 5 + 4 * len(ids)


details = st.none() | st.tuples(
    st.text("aé\0", min_size=1), st.none(), st.none() | st.binary(min_size=1), st.none()
).map(lambda fields: Details(*fields))


def stored(slates):
    rows = [(arm, 0.1, 0, 0, 1, 0, slot) for _, arms in slates for slot, arm in enumerate(arms)]
    each = [None if slot else top for top, arms in slates for slot in range(len(arms))]
    terms = records.pack_terms(3, 0.5, 10, 20, 32, True)
    packed = [np.array([row], records.RECORD).tobytes() for row in rows]
    return records.TIME.pack(100) + records.pack_chunk(b"epoc", b"toke", terms, packed, each)


slates = st.lists(
    st.tuples(details, st.lists(st.integers(0, 2**32 - 1), min_size=1, max_size=9)), min_size=1
)


@given(slates)
def test_a_chunk_gives_back_its_slates(slates):
    chunk = Chunk(10_000, stored(slates))
    assert (chunk.stored, chunk.expires, chunk.deadline) == (stored(slates), 110, 130)
    top = chunk.first
    for top_details, arms in slates:
        for number, arm in enumerate(arms, top):
            assert chunk.slate(number) == range(top, top + len(arms))
            assert (chunk.arm(number), chunk.probability(number)) == (arm, 0.1)
            assert chunk.details(number) == (top_details or Details())
        top += len(arms)
    assert top == chunk.end


@given(slates, st.data())
def test_a_chunk_that_is_cut_short_is_refused(slates, data):
    whole = stored(slates)
    length = data.draw(st.integers(0, records.HEAD_BYTES + len(Chunk(10_000, whole).records) - 1))
    with pytest.raises(ValueError, match="damaged"):
        Chunk(10_000, whole[:length] + whole[-2:])


texts = st.text('[]{}"\\a', max_size=6)


@given(st.lists(st.tuples(st.booleans(), texts), min_size=28, max_size=36))
def test_depth_is_measured_whatever_the_strings_hold(levels):
    value = 0
    for is_list, text in levels:
        value = [text, value] if is_list else {text: value}
    assert _too_deep(json.dumps(value).encode()) == (len(levels) > 32)


def test_rewinding_pages_does_not_go_through_every_change():
    """A backup rewinds each part of the log, while the changes pile up under traffic."""

    class Unlistable(dict):
        __iter__ = None

    old, new, size = b"o" * 9, b"n" * 9, cells.PAGE_CELLS
    pages = dict.fromkeys(range(4), new * size)
    assert cells.rewound(pages, 2 * size + 1, Unlistable({size: old})) == [
        (0, new * size),
        (1, old + new * (size - 1)),
        (2, new + cells.EMPTY_CELL * (size - 1)),
    ]
