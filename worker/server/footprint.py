"""Keeps a worker's memory small."""

import ctypes
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec, module_from_spec

_M_ARENA_MAX = -8


@contextmanager
def lean_imports() -> Iterator[None]:
    """Imports in this block leave out 12 MiB of modules that a worker never uses."""
    # Each `__init__` would load all of its package, which includes the blocking client, `requests` and OAuth.
    for package in ("kubernetes", "kubernetes.aio"):
        if package not in sys.modules and (spec := find_spec(package)):
            sys.modules[package] = module_from_spec(spec)
    # structlog loads Rich if it can, for tracebacks that we turn off.
    hides_rich = sys.modules.setdefault("rich", None) is None  # type: ignore[arg-type]
    try:
        yield
    finally:
        if hides_rich:
            del sys.modules["rich"]


def share_one_heap() -> None:
    """glibc would give each of the many threads a heap, whose free memory no other thread could use."""
    with suppress(AttributeError):  # Other C libraries have neither of these functions.
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def return_free_memory() -> None:
    gc.collect()
    with suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)
