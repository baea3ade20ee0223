"""The demo: one scale-in that survives the death of the worker that is draining."""

from lab.demo.story import play

__all__ = ["play"]
