"""What a worker leaves unloaded. The other tests' workers are forks of a process that has loaded everything."""

import subprocess
import sys

from tests.forks import ROOT

PROGRAM = """
import sys
from worker.server.footprint import lean_imports
with lean_imports():
    import worker.server.serve
print(*sorted({"requests", "rich", "kubernetes.client", "kubernetes.aio.config"} & sys.modules.keys()))
import rich.console
"""


def test_a_worker_loads_only_the_asynchronous_kubernetes_client_and_no_terminal_library():
    ran = subprocess.run([sys.executable, "-c", PROGRAM], cwd=ROOT, capture_output=True, text=True)

    assert (ran.stdout, ran.stderr) == ("kubernetes.aio.config\n", "")
