"""The problems with Redis that the log, /readyz and the metrics report."""

import logging
from enum import Enum


class Condition(Enum):
    """A problem: its log level, and the messages for its beginning and its end."""

    UNREACHABLE = (
        logging.ERROR,
        "Redis cannot be reached. Choices fall back, and feedback is refused.",
        "Redis answers again.",
    )
    DEMOTED = (
        logging.ERROR,
        "Redis has become a read-only replica. New decisions fall back and feedback is refused "
        "until its address leads to the primary.",
        "Redis's address leads to a primary again.",
    )
    DISK_FULL = (
        logging.ERROR,
        "Redis cannot write to its disk, which is full or failing. New decisions fall back and "
        "feedback is refused; free space on that disk.",
        "Redis can write to its disk again.",
    )
    WRITES_REFUSED = (
        logging.ERROR,
        "Redis refuses writes. New decisions fall back, and feedback is refused.",
        "Redis takes writes again.",
    )
    COMMAND_REFUSED = (
        logging.ERROR,
        "Redis has refused a command. The decisions that needed it fall back, and other calls are "
        "refused.",
        "Redis has refused no command lately.",
    )
    MEMORY_CROWDED = (
        logging.WARNING,
        "Redis is over 80% of its memory, so closed decisions are dropped from the log before "
        "their retention ends. Raise maxmemory, or shorten retention.",
        "Redis has enough memory again to keep the log for its whole retention.",
    )
    MEMORY_FULL = (
        logging.ERROR,
        "Redis is full: over 90% of its memory. New decisions fall back, to leave room for "
        "feedback. Raise maxmemory.",
        "Redis has memory for new decisions again.",
    )
    OUT_OF_MEMORY = (
        logging.ERROR,
        "Redis is full and refuses writes, feedback too. Raise maxmemory, or shorten retention.",
        "Redis has memory for feedback again.",
    )
    MEMORY_UNKNOWN = (
        logging.WARNING,
        "Redis hides its maxmemory, so no room is kept for feedback, and the log is dropped only "
        "once Redis is full. Give its limit with --redis-memory.",
        "Redis's memory limit is known.",
    )
    MEMORY_UNMEASURED = (
        logging.WARNING,
        "Redis hides how much memory it uses, so only retention bounds it, whatever its maxmemory.",
        "Redis reports its memory again.",
    )
    EVICTING = (
        logging.ERROR,
        "Redis is evicting keys, which can lose rewards. Set `maxmemory-policy noeviction`.",
        "Redis has stopped evicting keys.",
    )
    REPLICA_MISSING = (
        logging.ERROR,
        "Redis lacks a replica that may be promoted in its place, so feedback is refused.",
        "Feedback no longer waits for a missing replica of Redis.",
    )
    REPLICAS_UNCHECKED = (
        logging.WARNING,
        "Redis has no WAIT command and hides its replicas' progress, so a failover may lose "
        "acknowledged rewards.",
        "Redis's replicas confirm rewards again.",
    )
    PRIMARY_UNKNOWN = (
        logging.WARNING,
        "No Sentinel or cluster node says which Redis is the primary. The last one named is used.",
        "Redis's primary is named again.",
    )
    LOADING = (
        logging.INFO,
        "Experiments are being loaded from Redis. Those that requests wait for go first.",
        "The experiments are loaded.",
    )
    LOAD_FAILED = (
        logging.ERROR,
        "An experiment could not be loaded from Redis. It is tried again; others are served.",
        "No experiment fails to load any more.",
    )

    def __init__(self, level: int, beginning: str, end: str) -> None:
        self.level, self.beginning, self.end = level, beginning, end
        self.code = self.name.lower()


Conditions = dict[Condition, str]
"""The cause of each condition. A cause may name a host or an experiment, so it is only logged."""

OUTAGES = {Condition.UNREACHABLE, Condition.DEMOTED, Condition.DISK_FULL, Condition.WRITES_REFUSED}
"""Under these the store counts as down. Memory has a metric and alerts of its own."""

REFUSALS = {Condition.DISK_FULL, Condition.OUT_OF_MEMORY, Condition.WRITES_REFUSED}
"""Redis gives only one reason at a time, so each of these may hide the others."""
