"""Shows the demo as it happens: a line for each event and, on a terminal, a live picture beneath them."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Self

from rich.console import Console
from rich.live import Live
from rich.panel import Panel
from rich.table import Table
from rich.text import Text
from temporalio.client import WorkflowQueryFailedError
from temporalio.service import RPCError

from lab.kube import Json
from lab.kubelets import PodRecord
from lab.sample import APP, Sample

FRAME_SECONDS = 0.2
QUERY_SECONDS = 0.5
STEPS = (
    "find-node",
    "cordon",
    "slot",
    "deregister",
    "drain",
    "volumes",
    "balancers",
    "complete",
    "delete-node",
)


class View:
    def __init__(self, console: Console, sample: Sample) -> None:
        self._console = console
        self._sample = sample
        self._began = time.time()
        self._status: Json = {}
        self._told: set[str] = set()
        self._telling = threading.Lock()
        self._over = threading.Event()
        self._live = Live(console=console, auto_refresh=False)
        # Each has a thread of its own, so that the picture stays live while a query waits on the dead worker.
        self._threads = [
            threading.Thread(target=self._repeat, args=job, daemon=True)
            for job in ((self._draw, FRAME_SECONDS), (self._ask, QUERY_SECONDS))
        ]

    def __enter__(self) -> Self:
        if self._console.is_terminal:
            self._live.start()
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, error: object, *_: object) -> None:
        self._over.set()
        try:
            for thread in self._threads:
                thread.join()
            if error is None:
                self._ask()
                self._draw()
        finally:
            self._live.stop()

    def say(self, text: str, style: str = "") -> None:
        self._tell_news()
        self._print(time.time(), text, style)

    def _print(self, moment: float, text: str, style: str = "") -> None:
        line = Text.assemble((f"{moment - self._began:5.1f} s  ", "dim"), (text, style))
        self._console.print(line, soft_wrap=True)

    def _repeat(self, job: Callable[[], None], seconds: float) -> None:
        while not self._over.wait(seconds):
            job()

    def _ask(self) -> None:
        with suppress(RPCError, WorkflowQueryFailedError):
            self._status = self._sample.site.status(self._sample.loaded, timeout=0) or {}

    def _draw(self) -> None:
        self._tell_news()
        if self._console.is_terminal:
            self._live.update(self._picture(), refresh=True)

    def _tell_news(self) -> None:
        with self._telling:
            news = [(at, text) for at, text in self._events() if at and at >= self._began]
            for moment, text in sorted(news):
                if text not in self._told:
                    self._told.add(text)
                    self._print(moment, text)

    def _events(self) -> Iterator[tuple[float | None, str]]:
        site, instance = self._sample.site, self._sample.loaded
        for action in site.cloud.actions(instance.id):
            yield action.started, f"AWS holds {instance.id} on the hook {action.hook_name}"
            yield action.ended, f"The hook has ended: {action.outcome}"
        node = site.node(instance)
        if node is None:
            yield time.time(), f"Node {site.node_name(instance)} is deleted"
        elif node["spec"].get("unschedulable"):
            yield time.time(), f"Node {site.node_name(instance)} is cordoned"
        for pod in site.records(APP):
            yield pod.ready, f"{pod.name} is ready on {pod.node}"
            yield pod.deleted, f"{pod.name} is {'evicted' if pod.evicted else 'deleted'}"
            yield pod.stopped, f"{pod.name} has stopped"

    def _picture(self) -> Panel:
        site, step = self._sample.site, self._status.get("step")
        rows = Table.grid(padding=(0, 2))
        rows.add_column(style="bold", no_wrap=True)
        rows.add_column()
        steps = (Text(each, "bold reverse" if each == step else "dim") for each in STEPS)
        rows.add_row("Step", Text(" ").join(steps))
        rows.add_row("Status", Text(self._status.get("summary", "No workflow yet")))
        workers = (
            Text(f"{each.pid} running", "green") if each.alive else Text(f"{each.pid} dead", "red")
            for each in self._sample.workers
        )
        rows.add_row("Workers", Text("  ").join(workers))
        beats = sum(len(action.heartbeats) for action in site.cloud.actions(self._sample.loaded.id))
        rows.add_row("Hook heartbeats", str(beats))
        for instance in dict.fromkeys([self._sample.loaded, *self._sample.group.instances]):
            pods = [_pod(pod) for pod in site.records(APP, on=instance) if not pod.stopped]
            rows.add_row(
                site.node_name(instance).split(".")[0], Text("  ").join(pods) or Text("no pods", "dim")
            )
        return Panel(rows, title=f"{self._sample.loaded.id}: {self._sample.loaded.lifecycle_state}")


def _pod(pod: PodRecord) -> Text:
    if pod.deleted:
        return Text("stopping", "red")
    return Text("ready", "green") if pod.ready else Text("starting", "yellow")
