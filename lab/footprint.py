"""Measures one worker's memory and CPU, from which the chart's requests are set. It reads Linux's /proc.

Run it as `python -m lab.footprint`.
"""

import os
import time
from pathlib import Path

import click

from lab.lab import Lab


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    user, system = fields[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def peak_mebibytes(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


class Meter:
    def __init__(self, pid: int) -> None:
        self._pid, self._time, self._cpu = pid, time.monotonic(), 0.0

    def report(self, phase: str) -> None:
        now, cpu = time.monotonic(), cpu_seconds(self._pid)
        click.echo(
            f"{phase}: {now - self._time:.1f} s, {cpu - self._cpu:.2f} CPU s, "
            f"peak RSS {peak_mebibytes(self._pid):.0f} MiB"
        )
        self._time, self._cpu = now, cpu


@click.command(help=__doc__)
@click.option("--nodes", type=click.IntRange(1), default=32, show_default=True, help="Terminated at once.")
@click.option("--pods", type=click.IntRange(0), default=10, show_default=True, help="On each node.")
@click.option("--idle", type=click.FloatRange(0), default=30, show_default=True, help="Seconds.")
def main(nodes: int, pods: int, idle: float) -> None:
    with Lab() as lab, lab.site(direct=True) as site:
        instances = site.group(size=nodes).instances
        for instance in instances:
            for number in range(pods):
                site.pod(f"{instance.id}-{number}", on=instance, stop=5, wait=False)
        worker = site.worker(wait=False)
        meter = Meter(worker.pid)
        worker.wait_ready()
        meter.report("Start")
        time.sleep(idle)
        meter.report("Idle")
        for instance in instances:
            site.cloud.terminate(instance.id)
        results = {site.result(instance, timeout=600)["result"] for instance in instances}
        meter.report(f"{nodes} terminations ({', '.join(sorted(results))})")


if __name__ == "__main__":
    main()
