"""A loaded Result is a snapshot: it never returns the data of a later run in its directory."""

import numpy as np
import pytest

import qnet
from qnet.results import loading

SAMPLER = {
    "graph": {"kind": "star", "agents": 3},
    "problem": {"kind": "gaussian", "data": {"x": [[1], [3], [0], [2]]}},
    "algorithm": {"kind": "qlsd", "step": 0.01},
    "run": {"iterations": 40},
}
LEARNER = SAMPLER | {
    "problem": {"kind": "least-squares", "data": {"x": [[1], [3], [0]], "y": [1, 2, 5]}},
    "algorithm": {"step": 0.01},
}
MORE_ITERATIONS = {"run.iterations": 90}


@pytest.mark.parametrize("option", ["overwrite", "resume"])
@pytest.mark.parametrize(
    ("config", "attribute"), [(LEARNER, "estimates"), (LEARNER, "scores"), (SAMPLER, "samples")]
)
def test_result_is_unchanged_by_a_later_run_in_its_directory(config, attribute, option, tmp_path):
    first, expected = (
        qnet.run(config, tmp_path / "out"),
        getattr(qnet.run(config, tmp_path / "expected"), attribute),
    )
    later = qnet.run(config, tmp_path / "out", overrides=MORE_ITERATIONS, **{option: True})
    assert np.array_equal(getattr(first, attribute), expected)
    assert not np.array_equal(getattr(later, attribute), expected)


@pytest.mark.parametrize("attribute", ["estimates", "samples"])
def test_large_arrays_load_lazily_and_reject_an_overwritten_run(attribute, tmp_path, monkeypatch):
    monkeypatch.setattr(loading, "_MAX_PRELOAD_BYTES", 0)
    monkeypatch.chdir(tmp_path)
    expected = getattr(qnet.run(SAMPLER, "out"), attribute)
    read_after_chdir, read_after_overwrite = qnet.load("out"), qnet.load("out")
    qnet.run(SAMPLER, "out", overrides=MORE_ITERATIONS, resume=True)
    monkeypatch.chdir("out")
    assert np.array_equal(getattr(read_after_chdir, attribute), expected)
    qnet.run(SAMPLER, tmp_path / "out", overwrite=True)
    with pytest.raises(qnet.InputError, match="has been overwritten"):
        getattr(read_after_overwrite, attribute)
