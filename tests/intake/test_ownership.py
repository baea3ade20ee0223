import pytest

from activities.hooks.ownership import is_our_hook

QUEUE, TOPIC = "arn:aws:sqs:r:1:name", "arn:aws:sns:r:1:name"


@pytest.mark.parametrize("target", [QUEUE, TOPIC])
def test_a_hook_that_leads_to_our_queue_is_ours_whatever_its_name(target):
    assert is_our_hook(target, leads_to_our_queue=True, is_claimed=False)


@pytest.mark.parametrize(("target", "claim_counts"), [(None, True), (TOPIC, True), (QUEUE, False)])
def test_any_other_hook_is_ours_if_it_is_claimed_and_targets_no_queue(target, claim_counts):
    assert is_our_hook(target, leads_to_our_queue=False, is_claimed=True) == claim_counts
    assert not is_our_hook(target, leads_to_our_queue=False, is_claimed=False)
