import itertools

import pytest

import qnet


@pytest.fixture
def run_experiment(tmp_path):
    """A function that runs a configuration, with keyword overrides, in a new output directory."""
    directories = (tmp_path / f"run{index}" for index in itertools.count())
    return lambda config, **overrides: qnet.run(config, next(directories), overrides=overrides)
