"""Runs commands in the test's own process, which saves a second or two of imports for each."""

import json
from dataclasses import dataclass

import pytest
from click.testing import CliRunner

from worker.cli import main


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def command(monkeypatch):
    """The person on call has Temporal's address and namespace: no queue name, AWS account or kubeconfig."""

    def run(site, *args, input=None, expect=0, env=None):
        reach = site and {
            "TEMPORAL_ADDRESS": site.temporal_address,
            "TEMPORAL_NAMESPACE": site.temporal_namespace,
        }
        monkeypatch.setattr("sys.argv", ["lifecycle-manager", *args])
        with CliRunner().isolation(input, reach if env is None else env) as (out, err, _):
            with pytest.raises(SystemExit) as ending:
                main()
            outcome = Outcome(ending.value.code or 0, out.getvalue().decode(), err.getvalue().decode())
        assert outcome.code == expect, outcome
        return outcome

    return run
