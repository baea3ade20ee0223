from contextlib import closing

import pytest
import yaml

from lab.aws import Cloud
from lab.kube import Kube


@pytest.fixture
def cloud():
    with Cloud() as running:
        yield running


@pytest.fixture
def product(site, lab):
    """A client with the token of the site's workers."""
    token = yaml.safe_load(site.kubeconfig.read_text())["users"][0]["user"]["token"]
    plane = lab.control_plane
    with closing(Kube(plane.url, token, plane.credentials.certificate, lab.run)) as client:
        yield client
