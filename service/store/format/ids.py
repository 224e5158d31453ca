"""Decision ids. Each says where its decision is, and is signed so that none can be made up."""

import binascii
from hashlib import blake2b
from hmac import compare_digest
from random import Random
from typing import NamedTuple

SECRET_BYTES, _MOST_KEYS = 32, 4
_VERSION = b"\x01"
_SIGNED_BYTES, _SIGNATURE_BYTES = 24, 9
_LENGTH = 44
_TO_URL = bytes.maketrans(b"+/", b"-_")
_FROM_URL = bytes.maketrans(b"-_+/", b"+/!!")

new_token = Random().randbytes
"""Tokens must differ, but need not be secret, so they do without a system call."""


class DecisionId(NamedTuple):
    """The parts of a decision id."""

    key: bytes
    """The experiment's."""
    epoch: bytes
    token: bytes
    """Its chunk's. After a failover a number may be issued again, but not with the same token."""
    number: int
    raw: bytes


def parse_id(text: str) -> DecisionId | None:
    if len(text) != _LENGTH:
        return None
    try:
        raw = binascii.a2b_base64(text.encode().translate(_FROM_URL), strict_mode=True)
    except ValueError:
        return None
    if raw[:1] != _VERSION or len(raw) != _SIGNED_BYTES + _SIGNATURE_BYTES:
        return None
    fields = raw[1:9], raw[9:13], raw[13:17], int.from_bytes(raw[17:_SIGNED_BYTES]), raw
    return tuple.__new__(DecisionId, fields)


def merged_secrets(*secrets: bytes) -> bytes:
    """One secret that signs as the first does, and also recognises the ids of the others."""
    return b"".join(list(dict.fromkeys(_keys_in(b"".join(secrets))))[:_MOST_KEYS])


def _keys_in(secret: bytes) -> list[bytes]:
    return [secret[start : start + SECRET_BYTES] for start in range(0, len(secret), SECRET_BYTES)]


class Signer:
    """Issues and checks the decision ids of one experiment."""

    def __init__(self, key: bytes, secret: bytes) -> None:
        self.secret = secret
        self._prefix = _VERSION + key
        self._hashes = [
            blake2b(key=each, digest_size=_SIGNATURE_BYTES) for each in _keys_in(secret)
        ]

    def issue(self, epoch: bytes, token: bytes, first: int, end: int) -> list[str]:
        """The ids of the decisions from `first` up to `end`."""
        prefix, keyed, parts = self._prefix + epoch + token, self._hashes[0], []
        for number in range(first, end):
            signed = prefix + number.to_bytes(7)
            signature = keyed.copy()
            signature.update(signed)
            parts.append(signed + signature.digest())
        text = binascii.b2a_base64(b"".join(parts), newline=False).translate(_TO_URL).decode()
        return [text[start : start + _LENGTH] for start in range(0, len(text), _LENGTH)]

    def issued(self, raw: bytes) -> bool:
        for keyed in self._hashes:
            signature = keyed.copy()
            signature.update(raw[:_SIGNED_BYTES])
            if compare_digest(signature.digest(), raw[_SIGNED_BYTES:]):
                return True
        return False
