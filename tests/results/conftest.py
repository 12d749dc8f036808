import pytest

import qnet
from tests.results.support import RING, invoke_cli


@pytest.fixture
def cli(capsys):
    """Runs a command and checks its exit status. Returns stdout, or on failure the one-line stderr."""

    def run_command(*arguments, status=0):
        exit_status = invoke_cli(*arguments)
        stdout, stderr = capsys.readouterr()
        assert exit_status == status, stderr
        assert stderr.count("\n") == bool(status), stderr
        return stderr if status else stdout

    return run_command


@pytest.fixture(scope="session")
def ring(tmp_path_factory):
    return qnet.run(RING, tmp_path_factory.mktemp("ring"))


@pytest.fixture(scope="session")
def sweep(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sweep")
    qnet.run(RING | {"cases": {"coded": {}, "floats": {"quantizer": "none"}}}, directory)
    return directory
