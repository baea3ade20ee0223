"""Reads everything that users can write against from a checkout, as sets of facts.

A release keeps its facts in a JSON file beside this one. To make it, run this in a checkout of the release:

python tests/released/surface.py > tests/released/version-N.json
"""

import ast
import json
import sys
from enum import Enum
from importlib import import_module
from pathlib import Path

import click
import yaml
from prometheus_client import REGISTRY
from pydantic import BaseModel

PACKAGES = ("activities", "workflows", "worker", "lab")


def sources(root):
    for file in sorted(file for package in PACKAGES for file in (root / package).rglob("*.py")):
        if file.stem != "__main__":
            yield ".".join(file.relative_to(root).with_suffix("").parts).removesuffix(".__init__"), file


def python_names(root):
    """For each module, its public names. Those of a class's members are written `Class.member`."""
    return {module: sorted(_defined_in(ast.parse(file.read_text()).body)) for module, file in sources(root)}


def _defined_in(body):
    for node in body:
        match node:
            case ast.ClassDef(name) | ast.FunctionDef(name) | ast.AsyncFunctionDef(name):
                pass
            case ast.Assign([ast.Name(name)]) | ast.AnnAssign(ast.Name(name), _, ast.expr()):
                pass
            case _:
                continue
        if not name.startswith("_"):
            yield name
            if isinstance(node, ast.ClassDef):
                methods = [each for each in node.body if not isinstance(each, ast.Assign | ast.AnnAssign)]
                yield from (f"{name}.{member}" for member in _defined_in(methods))


def resolve(module, name):
    found = import_module(module)
    for part in name.split("."):
        found = getattr(found, part)
    return found


def _objects(names):
    for module, defined in names.items():
        yield from ((f"{module}:{name}", resolve(module, name)) for name in defined)


def _temporal_names(names, kind):
    definitions = (getattr(each, f"__temporal_{kind}_definition", None) for _, each in _objects(names))
    return {definition.name for definition in definitions if definition}


def _json_fields(names):
    """The fields of every model and the values of every enum. Histories, annotations and output hold these."""
    for place, each in _objects(names):
        if isinstance(each, type) and issubclass(each, BaseModel):
            yield from (f"{place}.{field}" for field in each.model_fields)
        elif isinstance(each, type) and issubclass(each, Enum) and issubclass(each, str):
            yield from (f"{place}={member.value}" for member in each)


def _commands(command, path):
    yield path
    for parameter in command.params:
        spellings = parameter.opts if isinstance(parameter, click.Option) else [parameter.name.upper()]
        yield from (f"{path} {each}" for each in spellings)
        if parameter.envvar:
            yield f"{path} ${parameter.envvar}"
    for name, inner in getattr(command, "commands", {}).items():
        yield from _commands(inner, f"{path} {name}")


def _metrics():
    for collector in set(REGISTRY._names_to_collectors.values()):
        if getattr(collector, "_name", "").startswith("lifecycle_manager_"):
            yield f"{collector._type} {collector._name}{{{','.join(collector._labelnames)}}}"


def _keys(values, children, path=""):
    for key, value in children(values).items() if isinstance(values, dict) else ():
        yield path + key
        yield from _keys(value, children, f"{path}{key}.")


def _chart_values(chart):
    values = yaml.safe_load((chart / "values.yaml").read_text())
    schema = json.loads((chart / "values.schema.json").read_text())
    yield from (f"default {key}" for key in _keys(values, dict))
    yield from (f"schema {key}" for key in _keys(schema, lambda each: each.get("properties", {})))


def facts(root, names):
    """`names` says where to look, so that a later checkout is asked about the names of an earlier one."""
    return {
        "activities": _temporal_names(names, "activity"),
        "workflow types": _temporal_names(names, "workflow"),
        "JSON fields": set(_json_fields(names)),
        "commands and flags": {
            *_commands(import_module("worker.cli").cli, "lifecycle-manager"),
            *_commands(import_module("lab.cli").main, "lifecycle-lab"),
        },
        "metrics": set(_metrics()),
        "chart values": set(_chart_values(root / "deploy" / "chart")),
    }


if __name__ == "__main__":
    sys.path.insert(0, str(Path.cwd()))
    names = python_names(Path.cwd())
    found = {kind: sorted(each) for kind, each in facts(Path.cwd(), names).items()}
    print(json.dumps({**found, "python": names}, indent=1))
