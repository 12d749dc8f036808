"""Compares qnet with the values of an independent NumPy model on the reference network, at step 0.01."""

import pytest

import qnet
from tests.launching import ROOT


@pytest.mark.parametrize(
    ("overrides", "msd_db", "ideal_bits", "sent_bits"),
    [
        ({}, -29.90, 3.65, 4.32),
        ({"quantizer.omega": 0.3536}, -28.04, 3.09, 3.73),
        ({"quantizer.kind": "none"}, -30.39, 64, 64),
    ],
)
def test_msd_and_bit_rates_match_reference_model(overrides, msd_db, ideal_bits, sent_bits, tmp_path):
    summary = qnet.run(ROOT / "topologies/reference/experiment.yaml", tmp_path, overrides=overrides).summary()
    assert summary["steady_msd_db"] == pytest.approx(msd_db, abs=0.3)
    assert summary["predicted_msd_db"] == pytest.approx(-33.31, abs=0.01)
    assert summary["ideal_bits_per_component"] == pytest.approx(ideal_bits, rel=0.02)
    assert summary["bits_per_component"] == pytest.approx(sent_bits, rel=0.02)
