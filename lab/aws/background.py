"""The simulated cloud's two threads: one runs timers, and the other runs the lab's callbacks."""

import heapq
import itertools
import logging
import queue
import threading
import time
from collections.abc import Callable

log = logging.getLogger(__name__)

Job = Callable[[], object]


def _run(job: Job) -> None:
    try:
        job()
    except Exception:
        log.exception("A background job of the simulated AWS failed")


class Timers:
    """Runs jobs at their time, holding the cloud's lock. Sleeps until the next one is due."""

    def __init__(self, lock: threading.RLock) -> None:
        self._changed = threading.Condition(lock)
        self._due: list[tuple[float, int, Job]] = []
        self._order = itertools.count()
        self._stopped = False
        self._thread = threading.Thread(target=self._work, name="aws-timers", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        with self._changed:
            self._stopped = True
            self._changed.notify()
        self._thread.join()

    def at(self, moment: float, job: Job) -> None:
        with self._changed:
            heapq.heappush(self._due, (moment, next(self._order), job))
            self._changed.notify()

    def after(self, seconds: float, job: Job) -> None:
        self.at(time.time() + seconds, job)

    def _work(self) -> None:
        with self._changed:
            while not self._stopped:
                wait = self._due[0][0] - time.time() if self._due else None
                if wait is None or wait > 0:
                    self._changed.wait(wait)
                else:
                    _run(heapq.heappop(self._due)[2])


class Callbacks:
    """Runs jobs in order and outside the cloud's lock, so that they may be slow or call the cloud."""

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[Job] = queue.SimpleQueue()
        self._stopped = False
        self._thread = threading.Thread(target=self._work, name="aws-callbacks", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopped = True
        self.add(lambda: None)
        self._thread.join(timeout=10)

    def add(self, job: Job) -> None:
        self._jobs.put(job)

    def settle(self, timeout: float) -> None:
        reached = threading.Event()
        self.add(reached.set)
        if not reached.wait(timeout):
            raise TimeoutError(f"on_start and on_stop callbacks were still running after {timeout} s")

    def _work(self) -> None:
        while not self._stopped:
            _run(self._jobs.get())
