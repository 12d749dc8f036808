import sys
from unittest.mock import patch

from qnet.cli import main

RING = {
    "graph": {"kind": "ring", "agents": 6},
    "problem": {"kind": "regression", "dim": 3},
    "algorithm": {"step": 0.02},
    "run": {"iterations": 400, "repeats": 5, "seed": 1},
}


def invoke_cli(*arguments):
    """The exit status of `qnet ARGUMENTS`, run in this process."""
    with patch.object(sys, "argv", ["qnet", *map(str, arguments)]):
        try:
            main()
        except SystemExit as error:
            return error.code
    return 0
