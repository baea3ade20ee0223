"""Builds the settings from flags, the environment and the YAML file, and names the place of any mistake."""

import difflib
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar, get_args

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from activities.errors import Misconfigured
from activities.values import plain

M = TypeVar("M", bound=BaseModel)
Place = tuple[str | int, ...]

ENV_PREFIX = "LIFECYCLE_MANAGER_"
LARGEST_FILE = 1024 * 1024
# Aliases let a small file stand for a huge document.
MOST_VALUES = 50_000


def flag_of(field: str) -> str:
    return "--" + field.replace("_", "-")


def key_of(field: str) -> str:
    return re.sub(r"_(.)", lambda letter: letter[1].upper(), field)


def load(model: type[M], given: Mapping[str, object], file: str | None) -> M:
    """`given` holds what flags and environment variables set. It wins over the file."""
    document = _Document(file) if file else None
    values = document.read(model) if document else {}
    try:
        return model.model_validate(values | dict(given))
    except ValidationError as error:
        problem = error.errors()[0]
        place = problem["loc"]
        if document and place and place[0] in values and place[0] not in given:
            raise Misconfigured(f"{document.locate(place)}: {_explain(problem)}") from error
        if problem["type"] == "missing":
            name = str(place[0])
            raise Misconfigured(
                f"{flag_of(name)} is required; pass it, or set {ENV_PREFIX}{name.upper()}"
            ) from error
        flag = f"{flag_of(str(place[0]))}: " if place else ""
        raise Misconfigured(flag + _explain(problem)) from error


def _explain(problem: ErrorDetails) -> str:
    message = problem["msg"].removeprefix("Value error, ")
    if isinstance(problem["input"], dict | list):
        return message
    return f"{plain(repr(problem['input']), 80)} is not valid: {message[0].lower()}{message[1:]}"


class _Document:
    def __init__(self, path: str) -> None:
        self._path = path
        self._places: dict[Place, str] = {}

    def read(self, model: type[BaseModel]) -> dict[str, Any]:
        try:
            with Path(self._path).open("rb") as file:
                data = file.read(LARGEST_FILE + 1)
            if len(data) > LARGEST_FILE:
                raise Misconfigured(f"{self._path} is larger than 1 MiB; is it the right file?")
            self._loader = yaml.SafeLoader(data)
            root = self._loader.get_single_node()
            if root is None or root.tag.endswith(":null"):
                return {}
            if not isinstance(root, yaml.MappingNode):
                raise Misconfigured(f"{self._path} must hold settings as `key: value` lines")
            values: dict[str, Any] = self._convert(root, model, (), "")
        except OSError as error:
            raise Misconfigured(f"cannot read {self._path} ({error.strerror}); correct --config") from error
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            raise Misconfigured(f"{self._path}, line {line}: not valid YAML: {error.problem}") from error
        except yaml.YAMLError as error:
            raise Misconfigured(f"{self._path} is not text that YAML allows; save it as UTF-8") from error
        except RecursionError as error:
            raise Misconfigured(f"{self._path} is nested too deeply; is it the right file?") from error
        return values

    def locate(self, place: Place) -> str:
        return next(self._places[place[:n]] for n in range(len(place), -1, -1) if place[:n] in self._places)

    def _convert(self, node: yaml.Node, model: type[BaseModel] | None, place: Place, spelt: str) -> Any:
        """Scalars stay text for the model to read, so that a tag value of `true` or `007` is kept as written."""
        self._places[place] = f"{self._path}, line {node.start_mark.line + 1}" + f", {spelt}" * bool(spelt)
        if len(self._places) > MOST_VALUES:
            raise Misconfigured(f"{self._path} holds more than {MOST_VALUES} values; is it the right file?")
        if isinstance(node, yaml.SequenceNode):
            return [
                self._convert(item, model, (*place, i), f"{spelt}[{i}]") for i, item in enumerate(node.value)
            ]
        if not isinstance(node, yaml.MappingNode):
            return node.value
        written = [key for key, _ in node.value]
        self._loader.flatten_mapping(node)
        values, own = {}, set()
        for key, value in node.value:
            where = f"{self._path}, line {key.start_mark.line + 1}"
            if not isinstance(key, yaml.ScalarNode):
                raise Misconfigured(f"{where}: a key must be plain text")
            name = _field_named(key.value, model, where) if model else key.value
            if name in own:
                raise Misconfigured(f"{where}: {plain(key.value, 80)} is given twice; remove one")
            if key in written:
                own.add(name)
            if model is None or not value.tag.endswith(":null"):  # A key with no value sets nothing.
                inner = _model_in(model.model_fields[name].annotation) if model else None
                values[name] = self._convert(value, inner, (*place, name), f"{spelt}.{key.value}".lstrip("."))
        return values


def _field_named(key: str, model: type[BaseModel], where: str) -> str:
    """`drainTimeout`, `drain-timeout` and `drain_timeout` are one key."""
    fields = {name.replace("_", ""): name for name in model.model_fields}
    if (bare := re.sub(r"[-_]", "", key).lower()) in fields:
        return fields[bare]
    close = difflib.get_close_matches(bare[:80], fields, n=1)
    allowed = ", ".join(sorted(map(key_of, model.model_fields)))
    hint = f"did you mean {key_of(fields[close[0]])}?" if close else f"the keys allowed here are {allowed}"
    raise Misconfigured(f"{where}: unknown key {plain(key, 80)!r}; {hint}")


def _model_in(annotation: object) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_in, get_args(annotation))), None)
