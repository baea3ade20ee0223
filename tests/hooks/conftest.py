import functools
import json
import sys
from dataclasses import dataclass

import pytest
import yaml
from botocore.loaders import create_loader

from lab.aws import Cloud
from lab.shipped import DEPLOY
from worker.cli import main

KEY = "ADMINISTRATOR"
# Most of a command's time would go on parsing the same API models again.
SHARED_LOADER = functools.cache(create_loader)


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def rows(self):
        return json.loads(self.out)

    @property
    def did(self):
        """Return what the command did with each thing, by name. The command must have succeeded."""
        assert self.code == 0, self.err
        return {row["name"]: row["action"] for row in self.rows}


@pytest.fixture
def cloud():
    """Each test gets an account of its own, because these commands look at every group."""
    with Cloud() as running:
        yield running


@pytest.fixture
def in_process(monkeypatch, capsys, tmp_path):
    """Runs a command in this process, which saves a second or two. `groups` is a list, or a whole file."""

    def run(environment, *args, groups=None, output="json"):
        if groups is not None:
            file = tmp_path / "settings.yaml"
            file.write_text(groups if isinstance(groups, str) else yaml.safe_dump({"groups": groups}))
            args += ("--config", str(file))
        with monkeypatch.context() as patch, pytest.raises(SystemExit) as ended:
            for name, value in environment.items():
                patch.setenv(name, value)
            patch.setattr("botocore.session.create_loader", SHARED_LOADER)
            patch.setattr(sys, "argv", ["lifecycle-manager", *args, "--output", output])
            main()
        return Outcome(ended.value.code or 0, *capsys.readouterr())

    return run


@pytest.fixture
def command_in(in_process):
    """Commands get only what the shipped policy for enrolment grants."""

    def bound_to(cloud, variables=None, without=()):
        policy = json.loads((DEPLOY / "iam-policy-enroll.json").read_text())
        policy["Statement"].append({"Effect": "Deny", "Action": list(without)})
        cloud.grant(KEY, policy)
        environment = {"LIFECYCLE_MANAGER_QUEUE_NAME": "queue", **(variables or {}), **cloud.env(KEY)}
        return functools.partial(in_process, environment)

    return bound_to


@pytest.fixture
def command(command_in, cloud):
    return command_in(cloud)
