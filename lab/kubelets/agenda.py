"""Runs jobs at set times on a few threads, so that thousands of pods need no thread or polling each."""

import heapq
import itertools
import logging
import math
import threading
import time
from collections.abc import Callable

from urllib3.exceptions import HTTPError

from lab.kube import KubeError

THREADS = 20  # The threads mostly wait for the API server. With too few, pods would queue to stop in a burst.
RETRY_SECONDS = 0.5

log = logging.getLogger(__name__)


class Agenda:
    def __init__(self) -> None:
        self._jobs: list[tuple[float, int, Callable[[], object]]] = []
        self._order = itertools.count()
        self._changed = threading.Condition()
        self._closed = False
        self._threads: list[threading.Thread] = []

    def start(self) -> None:
        for _ in range(THREADS):
            self._threads.append(threading.Thread(target=self._work, name="lab-kubelet", daemon=True))
            self._threads[-1].start()

    def add(self, job: Callable[[], object], at: float = 0) -> None:
        if at < math.inf:
            with self._changed:
                heapq.heappush(self._jobs, (max(at, time.time()), next(self._order), job))
                self._changed.notify()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        for thread in self._threads:
            thread.join()

    def _work(self) -> None:
        while job := self._next():
            try:
                job()
            except (KubeError, HTTPError) as error:
                log.warning("A simulated kubelet will try again: %s", error)
                self.add(job, time.time() + RETRY_SECONDS)
            except Exception:
                log.exception("A simulated kubelet failed")

    def _next(self) -> Callable[[], object] | None:
        with self._changed:
            while not self._closed:
                wait = self._jobs[0][0] - time.time() if self._jobs else math.inf
                if wait <= 0:
                    self._changed.notify()  # Another thread takes over the wait for the next job.
                    return heapq.heappop(self._jobs)[2]
                self._changed.wait(min(wait, threading.TIMEOUT_MAX))
        return None
