"""Kills an overwrite before each change to the file system, and prints which results then load.

It runs in a process of its own, since forking is not safe among pytest's threads.
"""

import itertools
import os
import shutil
import signal
import sys
from pathlib import Path

import qnet
from tests.storage.support import load_summary, read_tree, summarize_results
from tests.storage.test_overwrite import OTHER_SINGLE, OTHER_SWEEP, SINGLE, SWEEP

MUTATING_EVENTS = ("os.rename", "os.remove", "os.link", "os.mkdir", "os.rmdir")


def overwrite_until_killed(config, directory, step):
    """Returns whether the overwrite had more than `step` steps, and so was killed."""
    if process_id := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(process_id, 0)[1])
        assert status in (0, -signal.SIGKILL)
        return bool(status)
    counter = itertools.count()

    def kill_at_step(event, arguments):
        is_no_op = event == "os.remove" and not os.path.lexists(arguments[0])
        if event in MUTATING_EVENTS and not is_no_op and next(counter) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(kill_at_step)
    qnet.run(config, directory, overwrite=True)
    os._exit(0)


def list_results(directory):
    """Without attempt numbers, which a resume raises, and without a discarded directory."""
    return {name for name in read_tree(directory) if "attempt-" not in name and "discarded" not in name}


def main():
    kind, root = sys.argv[1], Path(sys.argv[2])
    old_config, new_config = {"single": (SINGLE, OTHER_SINGLE), "sweep": (SWEEP, OTHER_SWEEP)}[kind]
    old, new = (
        summarize_results(qnet.run(config, root / name))
        for name, config in [("old", old_config), ("new", new_config)]
    )
    for step in itertools.count():
        directory = shutil.copytree(root / "old", root / "out")
        if not overwrite_until_killed(new_config, directory, step):
            break
        loaded = load_summary(directory)
        assert loaded in (old, new), step
        print("old" if loaded == old else "new", flush=True)
        qnet.run(new_config, directory, **{"overwrite" if loaded == old else "resume": True})
        assert load_summary(directory) == new, step
        assert list_results(directory) == list_results(root / "new"), step
        shutil.rmtree(directory)


if __name__ == "__main__":
    main()
