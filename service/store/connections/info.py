"""What a server says of itself in `INFO`. Hosted ones leave fields out, so none is relied on."""

from typing import NamedTuple

INFO = ("INFO",)
"""Without sections, since some hosted servers take only one."""

_LAG_SECONDS = 5


class Replica(NamedTuple):
    in_step: bool
    offset: int | None
    """How much of the primary's writes it has confirmed; None if that is hidden."""


class Info(dict[str, str]):
    def __init__(self, text: bytes) -> None:
        lines = (line.partition(":") for line in text.decode(errors="replace").splitlines())
        super().__init__({name: value for name, _, value in lines if value})

    def number(self, name: str) -> int | None:
        return int(self[name]) if self.get(name, "").isdecimal() else None

    @property
    def server(self) -> str:
        """Differs between servers, and between runs of one."""
        return self.get("run_id", "")

    @property
    def is_sentinel(self) -> bool:
        return "sentinel_masters" in self

    @property
    def is_replica(self) -> bool:
        return self.get("role") == "slave"

    @property
    def used_memory(self) -> int | None:
        """As it is held against `maxmemory`."""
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
