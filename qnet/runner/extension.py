"""Decides, together with all ranks, whether a learning run continues beyond its current length."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from qnet.experiment.description import Run
from qnet.runner.settling import SettlingCriterion, Sketches

if TYPE_CHECKING:
    from qnet.comm.transport import Transport


def list_stops(run: Run, local_steps: int) -> list[int]:
    """The lengths that a learning run may end at: `run.iterations` and its doublings.

    >>> list_stops(Run(iterations=100, max_iterations=500), local_steps=3)
    [100, 201, 402, 498]
    """
    stops, max_rounds = [run.iterations], (run.max_iterations or 0) // local_steps
    while (stop := min(-(-2 * stops[-1] // local_steps), max_rounds) * local_steps) > stops[-1]:
        stops.append(stop)
    return stops


@dataclass(frozen=True)
class ExtensionVote:
    criterion: SettlingCriterion
    stored_sketches: Sketches  # of earlier attempts, summed over ranks
    transport: Transport | None

    def should_extend(
        self, local_sketches: Sketches, stop: int, wait_until: Callable[[Callable[[], bool]], None]
    ) -> bool:
        """Collective, with one result on all live ranks. False if any rank has failed or left the loop."""
        iterations = [i for i in self.criterion.list_iterations(stop) if i in local_sketches]
        sums = np.array([local_sketches[i] for i in iterations])
        if transport := self.transport:
            if not transport.hold_vote(True, wait_until):  # the sum needs every rank
                return False
            wait_until(transport.start_sum(sums))
        sketches = {**self.stored_sketches, **dict(zip(iterations, sums, strict=True))}
        is_valid = not (transport and transport.failed_ranks)
        movement = self.criterion.measure_movement(sketches, stop) if is_valid else None
        is_moving = not (movement and movement.is_settled)
        return transport.hold_vote(is_moving, wait_until) if transport else is_moving
