"""Keeps the import paths and names of earlier releases working, by the entries in `table`.

A moved module is the same object under both names, so its classes, metrics and patched attributes are shared.
"""

import sys
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pkgutil import resolve_name
from types import ModuleType

from activities.aliases.table import EMPTIED, MEMBERS, MOVED, RENAMED


class _Finder(MetaPathFinder):
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name in MOVED:
            return ModuleSpec(name, _MovedLoader())
        if name in EMPTIED:
            return ModuleSpec(name, None, is_package=True)
        if name in RENAMED and (spec := PathFinder.find_spec(name, path)) and spec.origin:
            spec.loader = _RenamingLoader(name, spec.origin)
            return spec
        return None


class _MovedLoader(Loader):
    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = present = import_module(MOVED[module.__name__])
        for member, replacement in MEMBERS.get(module.__name__, {}).items():
            class_name, name = member.split(".")
            owner = getattr(present, class_name)
            setattr(owner, name, _resolve(owner, replacement))


class _RenamingLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        vars(module)["__getattr__"] = partial(_released_name, module)


def _released_name(module: ModuleType, name: str) -> object:
    if name not in RENAMED[module.__name__]:
        raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
    return _resolve(module, RENAMED[module.__name__][name])


def _resolve(owner: object, name: str) -> object:
    return resolve_name(name) if ":" in name else getattr(owner, name)


sys.meta_path.insert(0, _Finder())
