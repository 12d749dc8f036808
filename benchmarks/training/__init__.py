"""Compares DecentralizedOptimizer's loss and bytes with those of DDP, PowerSGD, DiLoCo and SparseLoCo."""

from collections.abc import Iterator

from benchmarks.harness import Measurement


def run_benchmark() -> Iterator[Measurement]:
    from benchmarks.training.comparison import compare_methods  # the ranks import this package too

    return compare_methods()
