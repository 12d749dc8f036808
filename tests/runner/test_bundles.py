import numpy as np

from qnet.comm.bundles import _pack_bundle, _unpack_bundle


def test_bundle_round_trips_and_rejects_other_lengths():
    sizes = np.array([0, 1, 127, 128, 20_000, 0])
    ends, row_indices, is_selected = np.cumsum(sizes), np.arange(6), np.array([1, 1, 1, 1, 1, 0], bool)
    data, packed = (
        np.random.default_rng(0).integers(256, size=ends[-1], dtype=np.uint8),
        np.zeros(30_000, np.uint8),
    )
    size = _pack_bundle(data, ends - sizes, ends, row_indices, is_selected, packed)
    assert size == sizes.sum() + 1 + 1 + 1 + 2 + 3

    found_begins, found_ends = np.zeros((2, 6), np.int64)
    assert _unpack_bundle(packed, found_begins, found_ends, row_indices, is_selected, 0, size)
    assert np.array_equal(
        np.concatenate([packed[a:b] for a, b in zip(found_begins, found_ends, strict=True)]), data
    )
    for wrong_size in [*range(300), size - 1, size + 1]:
        assert not _unpack_bundle(packed, found_begins, found_ends, row_indices, is_selected, 0, wrong_size)
