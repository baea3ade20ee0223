"""Child processes that keep to 127.0.0.1, see none of the user's settings, and do not outlive the lab."""

import ctypes
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from lab.errors import LabError
from lab.waiting import until

LOOPBACK = "127.0.0.1"
USER_SETTINGS = ("AWS_", "BOTO_", "ETCD", "HELM_", "KUBE", "LIFECYCLE_MANAGER_", "OTEL_", "TEMPORAL_")

_PR_SET_PDEATHSIG = 1
_prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None
# Linux sends the death signal when the *thread* that forked ends, so one lasting thread forks every child.
_spawner = ThreadPoolExecutor(1, thread_name_prefix="lab-spawner")


def free_port() -> int:
    """Pick a port for a child to listen on.

    The port is left in TIME_WAIT. For a minute the kernel then offers it to nobody else, such as another lab
    that is starting, while a server that asks for it by number with SO_REUSEADDR still gets it.
    """
    with socket.create_server((LOOPBACK, 0)) as server:
        port: int = server.getsockname()[1]
        with socket.create_connection((LOOPBACK, port)):
            server.accept()[0].close()
    return port


def clean_environment() -> dict[str, str]:
    """Return the current environment without anything that could lead a child to a real cluster or account."""
    return {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(USER_SETTINGS) and not name.lower().endswith("_proxy")
        # Children cache bytecode, as the image does. Otherwise each workflow's sandbox would compile its modules
        # again.
        if name != "PYTHONDONTWRITEBYTECODE"
    }


def die_with(parent: int) -> None:
    """Called in a new child, this has Linux kill it when its parent ends."""
    if _prctl is not None:
        _prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))
        if os.getppid() != parent:
            os._exit(1)


def spawn(
    command: Sequence[str | Path], log: Path, env: Mapping[str, str], cwd: Path
) -> "subprocess.Popen[bytes]":
    with log.open("ab") as output:
        return _spawner.submit(
            lambda: subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=env,
                cwd=cwd,
                start_new_session=True,  # Ctrl-C reaches only the lab, which stops things in order.
                preexec_fn=partial(die_with, os.getpid()),
            )
        ).result()


class Process:
    """A running child whose output goes to a file."""

    _spawn = staticmethod(spawn)  # The tests replace this for workers, which they fork to save the imports.

    def __init__(
        self, command: Sequence[str | Path], log: Path, env: Mapping[str, str], cwd: Path | None = None
    ) -> None:
        self.log = log
        self._child = self._spawn(command, log, env, cwd or log.parent)
        self.pid = self._child.pid

    @property
    def alive(self) -> bool:
        return self._child.poll() is None

    @property
    def exit_code(self) -> int | None:
        return self._child.poll()

    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def wait_until(self, condition: Callable[[], object], what: str, timeout: float = 90) -> None:
        """Wait for the condition. If the process ends or time runs out, fail with the end of its output."""
        try:
            until(lambda: not self.alive or condition(), what, timeout)
        except TimeoutError:
            raise LabError(f"Waited {timeout:g} s for {what}.\n{self._last_words()}") from None
        if not self.alive:
            raise LabError(f"Waited for {what}, but it exited with {self.exit_code}.\n{self._last_words()}")

    def stop(self, timeout: float = 30) -> int:
        """Send SIGTERM and return the exit code. A process that does not end in time is killed, giving -9."""
        self._child.terminate()
        self.thaw()
        try:
            return self._child.wait(timeout)
        except subprocess.TimeoutExpired:
            return self.kill()

    def terminate(self) -> None:
        """Send SIGTERM, and do not wait."""
        self._child.terminate()

    def kill(self) -> int:
        self._child.kill()
        return self._child.wait()

    def freeze(self) -> None:
        self._child.send_signal(signal.SIGSTOP)

    def thaw(self) -> None:
        self._child.send_signal(signal.SIGCONT)

    def _last_words(self) -> str:
        return "\n".join(self.output().splitlines()[-20:])
