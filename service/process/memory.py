"""How much memory this process may use."""

import os
from contextlib import suppress
from pathlib import Path


def memory_limit(root: Path = Path("/")) -> int:
    """The machine's memory in bytes, or the lowest limit of this process's control groups."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    groups = {Path()}
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            group = Path(line.split(":", 2)[2].lstrip("/"))
            groups |= {group, *group.parents}
    mount = root / "sys/fs/cgroup"
    for group in groups:
        version_2 = mount / group / "memory.max"
        version_1 = mount / "memory" / group / "memory.limit_in_bytes"
        for file in (version_2, version_1):
            with suppress(OSError, ValueError):  # no limit is written as "max"
                limits.append(int(file.read_text()))
    return min(limits)
