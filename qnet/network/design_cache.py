"""Caches designs of A on disk. A failure to read or write the cache is never an error."""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from platformdirs import user_cache_path
from scipy.sparse import csr_array, load_npz, save_npz

from qnet.core.arrays import Floats
from qnet.network.constraint import Constraint

_CACHE_VERSION = b"1"  # increment it when a design algorithm changes


def load_or_design(
    pattern: csr_array,
    basis: Floats,
    design_weights: Callable[[], Floats],
    validate_weights: Callable[[Floats], Constraint],
    other_inputs: tuple = (),
) -> Constraint:
    """Validate the A that is cached for the sparsity `pattern`, U and `other_inputs`, or a new design."""
    cache_path = _compute_cache_path(pattern, (basis, *other_inputs))
    with suppress(Exception):  # a missing, corrupt or invalid archive raises many exception types
        cached = load_npz(cache_path)
        cached.check_format()
        if cached.shape == pattern.shape:
            return validate_weights(cached.toarray())
    constraint = validate_weights(design_weights())
    with suppress(OSError):
        cache_path.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=cache_path.parent) as directory:
            save_npz(temporary_path := Path(directory) / cache_path.name, constraint.weights)
            temporary_path.replace(cache_path)
    return constraint


def _compute_cache_path(pattern: csr_array, inputs: tuple) -> Path:
    digest = hashlib.sha256(_CACHE_VERSION)
    # The last bits depend on the thread count, and −0 becomes 0.
    rounded = (np.round(values, 11) + 0.0 for values in inputs)
    for array in (inputs[0].shape, *pattern.sorted_indices().nonzero(), *rounded):
        digest.update(np.ascontiguousarray(array, float).tobytes())
    directory = Path(os.environ.get("QNET_CACHE") or user_cache_path("qnet")).expanduser()
    return directory / "designs" / f"{digest.hexdigest()[:32]}.npz"
