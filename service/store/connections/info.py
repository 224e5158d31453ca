"""Parses the reply to `INFO`."""

from typing import NamedTuple

INFO = ("INFO",)  # names no sections, since some hosted servers take only one
_LAG_SECONDS = 5


class Replica(NamedTuple):
    """A replica as its primary lists it."""

    in_step: bool
    offset: int | None  # how many bytes of the primary's writes it has; None if that is hidden


class Info(dict[str, str]):
    """A server's `INFO` fields. Hosted servers leave some out, so every field is optional."""

    def __init__(self, text: bytes) -> None:
        lines = (line.partition(":") for line in text.decode(errors="replace").splitlines())
        super().__init__({name: value for name, _, value in lines if value})

    def number(self, name: str) -> int | None:
        return int(self[name]) if self.get(name, "").isdecimal() else None

    @property
    def server(self) -> str:
        """An id that differs between servers, and changes when one restarts."""
        return self.get("run_id", "")

    @property
    def is_replica(self) -> bool:
        return self.get("role") == "slave"

    @property
    def used_memory(self) -> int | None:
        """The bytes that count towards `maxmemory`."""
        used = self.number("used_memory")
        return used and used - (self.number("mem_not_counted_for_evict") or 0)

    @property
    def replicas(self) -> list[Replica]:
        lines = (self.get(f"slave{i}") for i in range(self.number("connected_slaves") or 0))
        return [self._replica(line) for line in lines if line]

    @property
    def shows_offsets(self) -> bool:
        return all(replica.offset is not None for replica in self.replicas)

    def _replica(self, line: str) -> Replica:
        fields = dict(pair.partition("=")[::2] for pair in line.split(","))
        in_step = fields.get("state") == "online" and int(fields.get("lag", 0)) < _LAG_SECONDS
        # A hosted proxy may list a replica as a placeholder, with every number 0.
        real = "master_repl_offset" in self and fields.get("port") != "0" and "offset" in fields
        return Replica(in_step, int(fields["offset"]) if real else None)
