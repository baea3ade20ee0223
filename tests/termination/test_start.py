import socket

import pytest

from lab.waiting import until
from tests.stories import errors, until_released

NO_CREDENTIALS = {"AWS_ACCESS_KEY_ID": None, "AWS_SECRET_ACCESS_KEY": None, "AWS_SESSION_TOKEN": None}


@pytest.mark.parametrize(
    ("args", "env", "words"),
    [
        (["--drain-timeuot", "5"], {}, ["--drain-timeuot", "--drain-timeout"]),
        (["--drain-timeout", "soon"], {}, ["--drain-timeout", "'soon'", "90s"]),
        (["--max-time-to-process", "10m"], {}, ["--max-time-to-process", "30m"]),
        ([], {"LIFECYCLE_MANAGER_QUEUE_NAME": None}, ["--queue-name is required"]),
        (["--queue-name", "absent"], {}, ["no SQS queue absent", "--queue-name"]),
        ([], NO_CREDENTIALS, ["no AWS credentials", "IRSA"]),
        ([], {"AWS_REGION": None, "AWS_DEFAULT_REGION": None}, ["--region"]),
        (["--local-mode", "/no/such/file"], {}, ["/no/such/file", "KUBECONFIG"]),
        (["--local-mode", __file__], {}, ["test_start.py", "KUBECONFIG"]),
        (["--temporal-namespace", "absent"], {}, ["no namespace absent", "--temporal-namespace"]),
    ],
)
def test_a_mistake_gives_one_line_with_its_cause_and_fix(forks, shared_site, args, env, words):
    refused = forks.cli(shared_site, "serve", *args, env=env)

    assert refused.returncode == 2
    (line,) = refused.stderr.splitlines()
    assert all(word in line for word in words), line


def test_a_port_in_use_gives_one_line(forks, shared_site):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        refused = forks.cli(shared_site, "serve", "--listen", f"127.0.0.1:{taken.getsockname()[1]}")

    assert refused.returncode == 2
    assert len(refused.stderr.splitlines()) == 1 and "--listen" in refused.stderr


@pytest.mark.parametrize("server", ["temporal", "kubernetes", "aws"])
def test_a_server_that_is_away_at_start_is_waited_for_and_holds_back_readiness(site, server):
    instance = site.group(1).instances[0]
    site.cloud.terminate(instance.id)

    with site.outage(server):
        worker = site.worker(wait=False)
        worker.wait_until(lambda: any(line["level"] == "warning" for line in worker.logs()), "a warning")
        assert (worker.probe("/healthz"), worker.probe("/readyz")) == (200, 503)

    until(lambda: worker.probe("/readyz") == 200, "the worker to be ready")
    assert until_released(site, instance).outcome == "CONTINUE"
    assert errors(site) == []
    assert worker.stop() == 0
