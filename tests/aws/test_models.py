"""The trimmed API models say the same as botocore's own."""

import re

import pytest
from botocore import xform_name
from botocore.loaders import Loader
from botocore.model import ServiceModel
from botocore.regions import EndpointResolver

from activities.aws.models import EC2_OPERATIONS, SERVICES, small_loader
from tests.forks import ROOT


@pytest.mark.parametrize("region", ["us-west-2", "cn-north-1", "us-gov-west-1"])
def test_every_service_has_its_usual_endpoint(region):
    ours, usual = (EndpointResolver(each.load_data("endpoints")) for each in (small_loader(), Loader()))

    for service in SERVICES:
        assert ours.construct_endpoint(service, region) == usual.construct_endpoint(service, region)


@pytest.mark.parametrize("name", EC2_OPERATIONS)
def test_an_ec2_operation_keeps_all_of_its_shapes(name):
    def outline(shape):
        inner = getattr(shape, "members", None) or ({"": shape.member} if shape.type_name == "list" else {})
        return shape.type_name, shape.serialization, {key: outline(each) for key, each in inner.items()}

    ours, usual = (
        ServiceModel(each.load_service_model("ec2", "service-2")).operation_model(name)
        for each in (small_loader(), Loader())
    )

    assert outline(ours.input_shape) == outline(usual.input_shape)
    assert outline(ours.output_shape) == outline(usual.output_shape)


def test_the_product_calls_no_other_ec2_operation():
    sources = (file.read_text() for top in ("activities", "worker") for file in (ROOT / top).rglob("*.py"))

    called = {name for text in sources for name in re.findall(r'"ec2",\s*"([a-z]+_\w+)"', text)}

    assert called == set(map(xform_name, EC2_OPERATIONS))
