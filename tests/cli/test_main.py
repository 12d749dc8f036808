from importlib.metadata import version

from tests.launching import run_qnet


def test_version_option_prints_the_installed_version():
    process = run_qnet("--version")
    assert (process.returncode, process.stdout) == (0, f"qnet {version('qnet-mpi')}\n")
