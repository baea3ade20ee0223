"""The hardware, and what processes use of it. It reads Linux's /proc."""

import os
import platform
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

Pids = Mapping[str, Sequence[int]]  # The keys name the processes' roles.

QUIET_CORES = 0.2
QUIET_WINDOW = 0.5
LONGEST_WAIT_FOR_QUIET = 20
FILE_COUNT_INTERVAL = 0.05


def hardware() -> dict[str, str | int]:
    return {
        "processor": _field("/proc/cpuinfo", "model name") or platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "memory_gib": round(int(_field("/proc/meminfo", "MemTotal").split()[0]) / 2**20),
        "system": f"{platform.system()} {platform.release()}",
        "python": platform.python_version(),
    }


def cpu_seconds(pid: int) -> float:
    """A process's CPU time includes that of the children it has waited for, such as a script's kubectl."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")


def peak_mebibytes(pid: int) -> float:
    return int(_field(f"/proc/{pid}/status", "VmHWM").split()[0]) / 1024


def resident_mebibytes(pid: int) -> float:
    return int(_field(f"/proc/{pid}/status", "VmRSS").split()[0]) / 1024


class OpenFiles:
    """Counts a process's open files in the background until it ends, because Linux keeps no peak."""

    def __init__(self, pid: int) -> None:
        self.peak = 0
        threading.Thread(target=self._count, args=[Path(f"/proc/{pid}/fd")], daemon=True).start()

    def _count(self, folder: Path) -> None:
        with suppress(OSError):
            while count := len(list(folder.iterdir())):
                self.peak = max(self.peak, count)
                time.sleep(FILE_COUNT_INTERVAL)


class Meter:
    """Measures the CPU time that has been used since the meter was made."""

    def __init__(self, pids: Pids) -> None:
        self._pids = pids
        self._before = {pid: cpu_seconds(pid) for some in pids.values() for pid in some}
        self._machine_before = _machine_seconds()
        self._began = time.monotonic()

    def seconds(self) -> float:
        return time.monotonic() - self._began

    def of(self, pid: int) -> float:
        return cpu_seconds(pid) - self._before[pid]

    def by_part(self) -> dict[str, float]:
        return {part: sum(map(self.of, pids)) for part, pids in self._pids.items()}

    def others(self) -> float:
        """Return the CPU time used by the rest of the machine, which shows whether the machine was quiet."""
        return max(0.0, _machine_seconds() - self._machine_before - sum(self.by_part().values()))


def wait_for_quiet(pids: Pids) -> bool:
    """Wait until these processes are nearly idle, and return False if they never are."""
    deadline = time.monotonic() + LONGEST_WAIT_FOR_QUIET
    while time.monotonic() < deadline:
        meter = Meter(pids)
        time.sleep(QUIET_WINDOW)
        if sum(meter.by_part().values()) < QUIET_CORES * meter.seconds():
            return True
    return False


def _machine_seconds() -> float:
    user, nice, system = map(int, Path("/proc/stat").read_text().split()[1:4])
    return (user + nice + system) / os.sysconf("SC_CLK_TCK")


def _field(file: str, name: str) -> str:
    pairs = (line.partition(":") for line in Path(file).read_text().splitlines())
    return next((value.strip() for key, _, value in pairs if key.strip() == name), "")
