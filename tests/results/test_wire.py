import numpy as np

from qnet.results.wire import estimate_wire_bytes


def estimate_links(*links):
    """Each link is (message count, payload bytes)."""
    return estimate_wire_bytes(*np.array(links, np.int64).reshape(-1, 2).T)


def test_unused_links_cost_zero_and_empty_messages_cost_headers():
    assert estimate_links() == estimate_links((0, 0)) == 0
    assert estimate_links((1000, 0)) == 1000 * (22 + 66) + 120 * 66


def test_message_longer_than_one_segment_adds_frame_headers():
    assert estimate_links((1000, 1_427_000)) - estimate_links((1000, 1_426_000)) == 1000 + 1120 * 66


def test_estimate_is_additive_over_links():
    assert estimate_links((100, 300), (0, 0), (50, 10**7)) == estimate_links((100, 300)) + estimate_links(
        (50, 10**7)
    )
