import numpy as np

import qnet

FEATURES = np.random.default_rng(0).standard_normal((201, 50))  # large enough to be stored as given-*.npy


def build_experiment(features=FEATURES, **sections):
    """An experiment whose results include inputs, scores and two checkpoints."""
    return {
        "graph": {"kind": "ring", "agents": 3},
        "problem": {
            "kind": "least-squares",
            "data": {"x": features, "y": features[:, 0].tolist()},
            "rows": 30,
        },
        "algorithm": {"step": 0.005},
        "run": {"iterations": 20, "checkpoint_every": 10, "evaluations": 2, "capture": 1},
    } | sections


def read_tree(directory):
    """The content of every file, by relative path."""
    files = (path for path in sorted(directory.rglob("*")) if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in files}


def summarize_results(results):
    """What must be equal for two runs or sweeps to have the same results."""
    results = results if isinstance(results, dict) else {"": results}
    return {
        name: (result.status, result.estimates.tolist(), result.link_traffic.tolist(), result.scores)
        for name, result in results.items()
    }


def load_summary(directory):
    return summarize_results(qnet.load(directory))
