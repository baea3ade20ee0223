import json

import pytest
import yaml

from lab.shipped import CHART
from lab.site import Release

BASE = {
    "queueName": "hooks",
    "region": "us-east-1",
    "image": {"repository": "example"},
    "temporal": {"address": "127.0.0.1:7233"},
}


@pytest.fixture
def release(site):
    with Release(site) as release:
        yield release


@pytest.fixture
def helm(lab, tmp_path):
    def run(*args, values):
        files = [tmp_path / "base.json", tmp_path / "values.json"]
        for file, content in zip(files, (BASE, values), strict=True):
            file.write_text(json.dumps(content))
        return lab.run("helm", *args, str(CHART), *(f"--values={file}" for file in files))

    return run


@pytest.fixture
def render(helm):
    def run(values, namespace="default", name="lifecycle-manager"):
        done = helm("template", name, f"--namespace={namespace}", values=values)
        assert done.returncode == 0, done.stderr
        return [each for each in yaml.safe_load_all(done.stdout) if each]

    return run
