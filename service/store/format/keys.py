"""Every key name. An experiment's keys share a hash tag, and none holds a user's text."""

from hashlib import blake2b
from itertools import count

from redis.crc import key_slot

REGISTRY = b"manyarms:experiments"
"""Sorted set: each experiment's name, scored by when its definition last changed."""
REGISTRY_SLOT = key_slot(REGISTRY)


def key_of(name: str) -> bytes:
    """The 8 bytes that stand for an experiment in key names and decision ids."""
    return blake2b(name.encode(), digest_size=8).digest()


def key_among(slots: range) -> bytes:
    """A name in one of these slots, to send a command to their server. Nothing is stored there."""
    return next(key for n in count() if key_slot(key := b"manyarms:probe:%d" % n) in slots)


class Keys:
    """The names of one experiment's keys."""

    def __init__(self, key: bytes, stage: bytes = b"") -> None:
        """`stage` sets apart the keys that a restore fills before it replaces the experiment."""
        self.key = key
        self._prefix = prefix = b"manyarms:{%s}:%s" % (key.hex().encode(), stage)
        self.slot = key_slot(prefix)
        self.meta = prefix + b"meta"
        """Hash: format, secret, epoch, version, and the heads of the journal and the log."""
        self.snapshot = prefix + b"snapshot"
        """String: the definition and the learned state, up to some journal entry."""
        self.journal = prefix + b"journal"
        """Stream: one entry a commit, numbered from 1."""
        self.log = prefix + b"log"
        """Stream: chunks of decisions, each under the number after its last decision's."""
        self.cells = prefix + b"cells"
        """Hash: pages of the decisions' outcomes."""
        self.units = prefix + b"units"
        """Sorted set, by bytes: a unit's digest, then a decision's time and number."""
        self.events = prefix + b"events"
        """Sorted set: the digests of events that were counted, scored by decision number."""
        self.arms = prefix + b"arms"
        """Hash: every arm id that was ever issued, with its name."""
        self.items = prefix + b"items"
        """Stream: the parts of a catalogue's table of items. See `item_parts`."""
        self.history = (self.log, self.cells, self.units, self.events, self.arms, self.items)
        self.all = (self.meta, self.snapshot, self.journal, *self.history)
        """In the order that every script expects."""

    def request(self, epoch: bytes, digest: bytes) -> bytes:
        """String, expiring: what a `request_id` was answered with."""
        return b"%sr:%s%s" % (self._prefix, epoch, digest)
