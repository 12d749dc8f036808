"""The bulk generator of normal draws."""

import numba
import numpy as np
from scipy.stats import kstest

from qnet.core.randomness import _hash_key, derive_keys
from qnet.problems.normals import fill_normals


def test_draws_match_exact_box_muller_transform():
    keys, draws = derive_keys(0, "test", np.arange(200_000)), np.zeros(400_000)
    numba.njit(lambda draws, keys: fill_normals(draws, keys, 3))(draws, keys)
    radius_bits, angle_bits = np.divmod(_hash_key(keys, np.array([3], np.uint64)), 2**24)
    exact = np.sqrt(-2 * np.log((radius_bits + 0.5) / 2**40)) * np.exp(
        2j * np.pi * ((angle_bits + 0.5) / 2**24 - 0.5)
    )
    np.testing.assert_allclose(draws, exact.view(float), rtol=0, atol=1e-8)
    assert kstest(draws, "norm").pvalue > 0.001
