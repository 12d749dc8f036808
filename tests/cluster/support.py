"""Assertions and polling for the tests that run on launch/testbed.py."""

import time

import numpy as np


def assert_identical_result(result, expected):
    assert result.status == "complete"
    np.testing.assert_array_equal(result.estimates, expected.estimates)
    np.testing.assert_array_equal(result.link_traffic, expected.link_traffic)


def run_checked(sandbox, command):
    """Run `command` in `sandbox`, assert that it exits with status 0, and return its stdout."""
    process = sandbox.run(command)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def wait_until(condition, timeout=120):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, f"condition not met within timeout={timeout} s"
        time.sleep(0.05)
