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
MERGE_KEY = "tag:yaml.org,2002:merge"
# Pydantic names Python's types, which the file's author does not see.
_SHAPES = {
    "tuple_type": "give a list, with `- ` before each item",
    "dict_type": "give `key: value` lines",
    "model_type": "give `key: value` lines",
    "string_type": "give one piece of text, in quotes if it holds `{`, `[` or `: `",
    "bool_parsing": "give true or false",
}


def flag_of(field: str) -> str:
    return "--" + field.replace("_", "-")


def key_of(field: str) -> str:
    return re.sub(r"_(arn$|.)", lambda word: word[1].upper(), field)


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
    if problem["type"] == "missing":
        return f"{key_of(str(problem['loc'][-1]))} is required"
    message = _SHAPES.get(problem["type"], problem["msg"]).removeprefix("Value error, ")
    if isinstance(problem["input"], dict | list):
        return message
    return f"{plain(repr(problem['input']), 80)} is not valid: {message[0].lower()}{message[1:]}"


class _Document:
    def __init__(self, path: str) -> None:
        self._path = path
        self._places: dict[Place, str] = {}
        self._values = 0

    def read(self, model: type[BaseModel]) -> dict[str, Any]:
        try:
            with Path(self._path).open("rb") as file:
                data = file.read(LARGEST_FILE + 1)
            if len(data) > LARGEST_FILE:
                raise Misconfigured(f"{self._path} is larger than 1 MiB; is it the right file?")
            # A `---` at either end makes an empty document.
            roots = [node for node in yaml.compose_all(data, yaml.SafeLoader) if not _is_null(node)]
            if not roots:
                return {}
            root, *more = roots
            if more:
                raise Misconfigured(
                    f"{self._line(more[0])}: a second document begins; remove the `---` above"
                )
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
        self._places[place] = self._line(node) + f", {plain(spelt)}" * bool(spelt)
        self._count()
        if isinstance(node, yaml.SequenceNode):
            return [
                self._convert(item, model, (*place, i), f"{spelt}[{i}]") for i, item in enumerate(node.value)
            ]
        if not isinstance(node, yaml.MappingNode):
            return node.value
        values = {}
        for name, (key, value) in self._entries(node, model).items():
            if model is None or not _is_null(value):  # A key with no value sets nothing.
                inner = _model_in(model.model_fields[name].annotation) if model else None
                values[name] = self._convert(value, inner, (*place, name), f"{spelt}.{key}".lstrip("."))
        return values

    def _entries(self, node: yaml.Node, model: type[BaseModel] | None) -> dict[str, tuple[str, yaml.Node]]:
        """Each key as it is spelt, with its value. PyYAML's own merging has no limit, and edits shared nodes."""
        if not isinstance(node, yaml.MappingNode):
            raise Misconfigured(f"{self._line(node)}: `<<` takes `key: value` lines, or a list of them")
        own: dict[str, tuple[str, yaml.Node]] = {}
        merged: dict[str, tuple[str, yaml.Node]] = {}
        for key, value in node.value:
            self._count()
            if key.tag == MERGE_KEY:
                for source in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    self._count()
                    merged = self._entries(source, model) | merged
                continue
            if not isinstance(key, yaml.ScalarNode):
                raise Misconfigured(f"{self._line(key)}: a key must be plain text")
            name = _field_named(key.value, model, self._line(key)) if model else key.value
            if name in own:
                raise Misconfigured(f"{self._line(key)}: {plain(key.value, 80)} is given twice; remove one")
            own[name] = key.value, value
        return merged | own

    def _count(self) -> None:
        self._values += 1
        if self._values > MOST_VALUES:
            raise Misconfigured(f"{self._path} holds more than {MOST_VALUES} values; is it the right file?")

    def _line(self, node: yaml.Node) -> str:
        return f"{self._path}, line {node.start_mark.line + 1}"


def _is_null(node: yaml.Node) -> bool:
    return node.tag.endswith(":null")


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
