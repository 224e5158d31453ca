"""Parses the reply to `INFO`."""

from urllib.parse import parse_qsl

INFO = ("INFO",)  # names no sections, since some hosted servers take only one
_LAG_SECONDS = 5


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
    def replicas_in_step(self) -> int:
        online = (each for each in self._replicas() if each.get("state") == "online")
        return sum(int(each.get("lag", 0)) < _LAG_SECONDS for each in online)

    @property
    def replica_offsets(self) -> list[int] | None:
        """How many bytes of the primary's writes each replica has; None if that is hidden."""
        offsets = []
        for each in self._replicas():
            # A hosted proxy may list a replica as a placeholder, with every number 0.
            if each.get("port") == "0" or "offset" not in each or "master_repl_offset" not in self:
                return None
            offsets.append(int(each["offset"]))
        return offsets

    def _replicas(self) -> list[dict[str, str]]:
        lines = (self.get(f"slave{i}") for i in range(self.number("connected_slaves") or 0))
        return [dict(parse_qsl(line, separator=",")) for line in lines if line]
