"""Isolation, cleanup and the command line of launch/testbed.py."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from launch.testbed import SUBNET, Hosts
from tests.cluster.support import run_checked, wait_until
from tests.launching import ROOT, run_process

pytestmark = pytest.mark.cluster
TESTBED_COMMAND = [sys.executable, str(ROOT / "launch" / "testbed.py")]


def find_sandbox_processes(directory):
    """Return the /proc/PID/cwd links to `directory`, the working directory of all sandbox processes."""
    cwd_links = []
    for link in Path("/proc").glob("[0-9]*/cwd"):
        with suppress(OSError):
            if os.readlink(link) == str(directory):
                cwd_links.append(link)
    return cwd_links


def read_network_state():
    """Return the interfaces, /etc/hosts and hostname outside the sandbox."""
    return run_process(["ip", "-brief", "link"]).stdout, Path("/etc/hosts").read_text(), os.uname().nodename


def test_hosts_are_rate_limited_and_have_no_external_route(tmp_path):
    initial_state = read_network_state()
    with Hosts(2, tmp_path, mbit=100) as hosts:
        assert read_network_state() == initial_state
        assert run_checked(hosts, ["ip", "route"]) == ""
        routes = run_checked(hosts, hosts.build_host_command("host1", ["ip", "route"])).splitlines()
        assert [route.split()[0] for route in routes] == [f"{SUBNET}.0/24"]
        assert "rate 100Mbit" in run_checked(hosts, hosts.build_host_command("host1", ["tc", "qdisc"]))


def test_exception_terminates_all_sandbox_processes(tmp_path):
    with pytest.raises(KeyError), Hosts(2, tmp_path):
        assert find_sandbox_processes(tmp_path)
        raise KeyError
    assert not find_sandbox_processes(tmp_path)


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_signal_terminates_all_sandbox_processes(tmp_path, signal_number):
    command = [*TESTBED_COMMAND, "--hosts", "2", "sh", "-c", "touch $(hostname); sleep 600"]
    # A shell starts background jobs with SIGINT ignored, and child processes inherit that.
    process = subprocess.Popen(
        ["env", "--default-signal=INT", *command], cwd=tmp_path, stdin=subprocess.DEVNULL
    )
    try:
        wait_until((tmp_path / "host1").exists, 30)
        process.send_signal(signal_number)
        process.wait(20)
    finally:
        process.kill()
    wait_until(lambda: not find_sandbox_processes(tmp_path), 20)


def test_command_propagates_exit_status_and_rejects_invalid_options(tmp_path):
    process = run_process([*TESTBED_COMMAND, "--hosts", "2", "--", "sh", "-c", "exit 7"], cwd=tmp_path)
    assert process.returncode == 7
    process = run_process([*TESTBED_COMMAND, "--mbit", "0", "true"], cwd=tmp_path)
    assert process.returncode == 2 and "a rate above 0" in process.stderr
