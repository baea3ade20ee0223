"""The user's own steps, as the settings file declares them.

A run's history holds only a GateStep. Addresses and secrets stay in the worker that calls the gate.
"""

import os
import re
from pathlib import Path
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from activities.model.errors import Misconfigured
from activities.model.values import Duration, Value, any_case

PLACEHOLDERS = ("instance", "node", "group")
LARGEST_SECRET = 16 * 1024

Phase = Literal["before-ready", "after-ready", "before-drain", "after-drain"]


class GateStep(Value):
    name: str = Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,62}$")
    when: Annotated[Phase, BeforeValidator(any_case)]
    timeout: Duration = Field(60, gt=0)
    on_failure: Annotated[Literal["continue", "abandon"], BeforeValidator(any_case)] = "continue"


class Secret(Value):
    model_config = ConfigDict(extra="forbid")

    env: str | None = None
    file: str | None = None
    prefix: str = ""

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if (self.env is None) == (self.file is None):
            raise ValueError("give either env or file")
        return self

    def read(self) -> str:
        """Reads the secret for each call, so that a rotated file takes effect. No error contains the value."""
        source = f"the variable {self.env}" if self.env else f"the file {self.file}"
        try:
            if self.env:
                value = os.environ[self.env]
            else:
                with Path(self.file or "").open(encoding="utf-8-sig") as file:
                    value = file.read(LARGEST_SECRET + 1)
        except (KeyError, OSError, UnicodeError):
            raise Misconfigured(f"cannot read a gate's secret from {source}; provide it") from None
        if not value.strip() or len(value) > LARGEST_SECRET or not value.strip().isprintable():
            raise Misconfigured(f"{source} must hold one line of at most 16 KiB; correct it")
        return self.prefix + value.strip()


class Gate(GateStep):
    model_config = ConfigDict(extra="forbid")

    function: str | None = Field(None, pattern=r"^[A-Za-z0-9_:$.-]{1,256}$")
    url: str | None = None
    url_from: Secret | None = None
    headers: dict[str, str] = {}
    secret_headers: dict[str, Secret] = {}

    @model_validator(mode="after")
    def _is_callable(self) -> Self:
        if sum(target is not None for target in (self.function, self.url, self.url_from)) != 1:
            raise ValueError("give exactly one of function, url and urlFrom")
        if self.url is not None:
            check_url(self.url)
        if not all(re.fullmatch(r"[A-Za-z0-9_-]+", name) for name in (*self.headers, *self.secret_headers)):
            raise ValueError("a header's name may hold only letters, digits, - and _")
        if not all(value.isprintable() for value in self.headers.values()):
            raise ValueError("a header's value must be one line")
        return self

    @property
    def step(self) -> GateStep:
        return GateStep(name=self.name, when=self.when, timeout=self.timeout, on_failure=self.on_failure)

    def check_secrets(self) -> None:
        for secret in self.secret_headers.values():
            secret.read()
        try:
            if self.url_from:
                check_url(self.url_from.read())
        except ValueError as error:
            raise Misconfigured(f"urlFrom of gate {self.name}: {error}") from None


def check_url(url: str) -> None:
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or "{" in parts.netloc or not (url.isascii() and url.isprintable()) or " " in url:
        raise ValueError(
            "give a percent-encoded http:// or https:// address, with no placeholder in its host"
        )
    if set(re.findall(r"\{(.*?)\}", url)) - set(PLACEHOLDERS):
        raise ValueError("the placeholders are {instance}, {node} and {group}")
