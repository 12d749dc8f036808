"""Link outages, random or cyclic, preserve consensus and the traffic counts."""

import numpy as np
import pytest

import qnet
from tests.runner.experiments import BASE


@pytest.mark.parametrize(
    "outages", [{"probability": 0.5}, {"cycle": [[[0, 1], [2, 3]], [[1, 2], [3, 4], [4, 0]]]}]
)
def test_agents_reach_consensus_and_delayed_messages_are_counted(outages, tmp_path):
    config = BASE | {"problem": {"kind": "average", "values": [0, 1, 2, 3, 4]}, "quantizer": "none"}
    overrides = {"outages": outages, "algorithm.step": 0.002, "run.iterations": 6000}
    result = qnet.run(config, tmp_path, overrides=overrides)
    assert np.allclose(result.estimates, 2, atol=0.05)
    assert result.estimates.mean() == pytest.approx(2 * (1 - 0.998**6000))

    summary = result.summary()
    message_counts, byte_counts = result.link_traffic
    assert (byte_counts == 8 * message_counts).all()
    assert (message_counts > 2 * (6000 - 20)).all() and (message_counts <= 2 * 6000).all()
    # The link is down for half of the messages. With 60,000 draws, four standard errors are 0.008.
    assert summary["catch_up_bytes"] / summary["payload_bytes"] == pytest.approx(0.5, abs=0.008)
