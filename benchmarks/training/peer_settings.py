"""The peers' best settings for each (task, worker count), from a search on these same tasks."""

from typing import Any

Peer = tuple[str, dict[str, Any]]  # a key of methods.METHODS, and its settings


def build_sparse_loco(local_steps: int, density: float, outer_rate: float) -> Peer:
    return "SparseLoCo", {"local_steps": local_steps, "density": density, "outer_rate": outer_rate}


def build_diloco(local_steps: int, outer_rate: float, momentum: float) -> Peer:
    return "DiLoCo", {"local_steps": local_steps, "outer_rate": outer_rate, "momentum": momentum}


# With 8 workers only SparseLoCo runs: with 4, the other peers need many times its bytes.
PEER_SETTINGS: dict[tuple[str, int], list[Peer]] = {
    ("transformer", 4): [
        ("DDP", {}),
        ("PowerSGD", {"matrix_rank": 4}),
        build_diloco(8, 1, 0.5),
        build_sparse_loco(8, 0.04, 1.8),
        build_sparse_loco(4, 0.02, 1.8),
        build_sparse_loco(4, 0.04, 1.8),
        build_sparse_loco(4, 0.08, 1.8),
    ],
    ("convolutional", 4): [
        ("DDP", {}),
        ("PowerSGD", {"matrix_rank": 1}),
        build_diloco(30, 1, 0.5),
        build_diloco(8, 0.7, 0.6),
        build_sparse_loco(4, 0.005, 1.3),
        build_sparse_loco(4, 0.012, 1.5),
        build_sparse_loco(4, 0.025, 1.1),
    ],
    ("transformer", 8): [build_sparse_loco(8, 0.025, 2.2), build_sparse_loco(4, 0.03, 2.2)],
    ("convolutional", 8): [build_sparse_loco(4, 0.01, 1.3)],
}
