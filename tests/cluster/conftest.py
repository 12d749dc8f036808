import pytest


@pytest.fixture
def experiment():
    """A lossy quantizer and an adaptive code, so that any lost state changes the result."""
    return {
        "graph": {"kind": "ring", "agents": 8},
        "problem": {"kind": "regression", "dim": 5},
        "code": "adaptive",
        "run": {"iterations": 400, "seed": 3},
    }
