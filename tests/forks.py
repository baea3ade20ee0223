"""Starts the product's processes by forking one that has already imported it.

Imports are most of the CPU time of a worker's start, and the tests start many workers. A fork is still a process
of its own, with its own arguments, variables, signals and exit code. `Site.cli`, the chaos test and the bench
test start the product afresh, so its ordinary start is tested too.
"""

import functools
import gc
import json
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

from lab.processes import LOOPBACK, Process, clean_environment, die_with, free_port, spawn

# These repeat `lab.site.workers`, whose import would load the whole lab into every fork.
PRODUCT = [sys.executable, "-m", "worker"]
ROOT = Path(__file__).parents[1]
AWS_SERVICES = ("autoscaling", "ec2", "elb", "elbv2", "sqs")


class ForkServer:
    def __init__(self, folder):
        self._folder = folder
        self._address = str(folder / "socket")
        command = [sys.executable, "-m", "tests.forks", self._address]
        self._server = Process(command, folder / "server.log", clean_environment(), ROOT)

    def close(self):
        self._server.kill()

    def spawn(self, command, log, env, cwd):
        """Stands in for `lab.processes.spawn`. Another program, or another copy of the product, is not forked."""
        is_same_code = cwd == ROOT and env.get("PYTHONPATH") == os.environ.get("PYTHONPATH")
        if list(command[:3]) != PRODUCT or not is_same_code:
            return spawn(command, log, env, cwd)
        log.touch()
        return self._fork(command[3:], env, log, log)

    def cli(self, site, *args, env=None, timeout=120):
        """Run a command to its end, as `Site.cli` does."""
        env = site.env({"LIFECYCLE_MANAGER_LISTEN": f"{LOOPBACK}:{free_port()}", **(env or {})})
        folder = Path(tempfile.mkdtemp(dir=self._folder))
        child = self._fork(args, env, folder / "out", folder / "err")
        try:
            code = child.wait(timeout)
        finally:
            child.kill()
        return subprocess.CompletedProcess(
            args, code, (folder / "out").read_text(), (folder / "err").read_text()
        )

    def _fork(self, args, env, out, err):
        self._server.wait_until(lambda: "listening" in self._server.output(), "the fork server")
        connection = socket.socket(socket.AF_UNIX)
        connection.connect(self._address)
        request = {"args": list(map(str, args)), "env": dict(env), "out": str(out), "err": str(err)}
        connection.sendall(json.dumps(request).encode() + b"\n")
        return Fork(connection)


class Fork:
    """The part of `subprocess.Popen` that the lab uses. The connection brings the pid, and later the exit code."""

    def __init__(self, connection):
        self._connection = connection
        self._reading = threading.Lock()
        self.returncode = None
        self.pid = self._read()
        assert self.pid > 0, "The fork server has ended."

    def poll(self):
        return self._look(0)

    def wait(self, timeout=None):
        looks = 0
        while self._look(0.05) is None:
            if timeout is not None and (looks := looks + 1) * 0.05 > timeout:
                raise subprocess.TimeoutExpired(f"fork {self.pid}", timeout)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def _look(self, seconds):
        with self._reading:
            if self.returncode is None:
                readable = select.poll()
                readable.register(self._connection, select.POLLIN)
                if readable.poll(seconds * 1000):
                    self.returncode = self._read()
                    self._connection.close()
            return self.returncode

    def _read(self):
        data = self._connection.recv(4, socket.MSG_WAITALL)
        return int.from_bytes(data, signed=True) if data else -signal.SIGKILL


def _import_the_product():
    gc.disable()
    import botocore.session

    import worker.cli
    import worker.server.serve  # noqa: F401
    from activities.model.values import Value

    Value.build_all()
    # Parsing the AWS API models is the other large cost, so every fork gets a loader that has read them.
    botocore.session.create_loader = functools.cache(botocore.session.create_loader)
    for service in AWS_SERVICES:
        botocore.session.Session().create_client(
            service, "us-west-2", aws_access_key_id="unused", aws_secret_access_key="unused"
        )
    gc.freeze()
    gc.enable()


def _serve(address):
    """Answer requests for ever. This returns only in a fork, with the request that the fork is to run."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    listener = socket.create_server(address, family=socket.AF_UNIX)
    print("listening", flush=True)
    while True:
        with listener.accept()[0] as connection:
            if _fork() == 0:
                listener.close()
                return _fork_and_report(connection)


def _fork_and_report(connection):
    """Only a parent can learn an exit code, so each fork has a parent of its own that passes the code on."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    with connection.makefile() as lines:
        request = json.loads(lines.readline())
    if (pid := _fork()) == 0:
        return request
    try:
        connection.sendall(pid.to_bytes(4))
        connection.sendall(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]).to_bytes(4, signed=True))
    finally:
        os._exit(0)


def _fork():
    parent = os.getpid()
    if (pid := os.fork()) == 0:
        die_with(parent)
    return pid


def _become(request):
    os.setsid()
    for descriptor, name in ((1, "out"), (2, "err")):
        with Path(request[name]).open("ab") as file:
            os.dup2(file.fileno(), descriptor)
    os.environ.clear()
    os.environ.update(request["env"])
    sys.argv = ["lifecycle-manager", *request["args"]]


if __name__ == "__main__":
    os.environ.update(
        AWS_CONFIG_FILE=os.devnull, AWS_SHARED_CREDENTIALS_FILE=os.devnull, AWS_EC2_METADATA_DISABLED="true"
    )
    _import_the_product()
    _become(_serve(sys.argv[1]))
    from worker.cli import main

    main()
