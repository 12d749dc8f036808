"""The validated, frozen description of one experiment."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from qnet.algorithms.base import Algorithm
from qnet.codes.base import Code
from qnet.comm.outages import Outages
from qnet.core.kinds import AUTO, Auto, Count, NonNegativeInt, Positive, Settings
from qnet.optimizers.base import Optimizer
from qnet.optimizers.schedules import Schedule
from qnet.problems.base import Problem
from qnet.quantizers.base import Quantizer


def default_section() -> Any:
    """A section that, left out, is validated as if it were given empty."""
    return Field(default={}, validate_default=True)


class Run(Settings):
    iterations: Auto[Count] = AUTO
    """By default long enough for the graph and the problem; 1,000 for a sampler."""
    max_iterations: Count | None = None
    """A learning run that is still moving after `iterations` doubles its length, repeatedly, up to this."""
    repeats: Annotated[Count, Field(le=10**5)] = 1
    """Independent Monte-Carlo runs, or a sampler's chains."""
    seed: NonNegativeInt = 0
    """Keys all noise of the run. Random graphs and problems have seeds of their own."""
    checkpoint_every: Count | None = None
    """Iterations between checkpoints, in addition to those by `checkpoint_seconds`."""
    checkpoint_seconds: Positive = 120.0
    """Seconds between checkpoints."""
    timeout: Positive = 60.0
    """Seconds for which a neighbour may answer no heartbeat."""
    patience: Positive = 3600.0
    """Seconds for which a responsive neighbour's message is waited for."""
    survive: bool = False
    """Continue when ranks fail. Needs Open MPI's ULFM."""
    threads: Count = 1
    """BLAS threads of each rank. With more than 1, the last bits of a result may depend on it."""
    evaluations: Count = 20
    """How many times the loss and accuracy are recorded, for problems that have them."""
    capture: NonNegativeInt = 3
    """How many of its first rounds of messages each rank keeps for `qnet inspect`."""


class Scheme(Settings):
    """The sections that a running agent needs. The planner alone reads the graph and the subspace."""

    problem: Problem
    algorithm: Algorithm = default_section()
    optimizer: Auto[Optimizer] = AUTO
    quantizer: Auto[Quantizer] = AUTO
    code: Code = default_section()
    outages: Outages | None = None
    run: Run = default_section()

    @property
    def schedule(self) -> Schedule | None:
        return getattr(self.optimizer, "schedule", None) or getattr(self.algorithm, "schedule", None)

    @classmethod
    def from_plan(cls, sections: dict[str, Any], case_keys: dict[str, Any], directory: Path) -> Scheme:
        """From the planner's resolved `sections`. The problem comes from this rank's own `case_keys`."""
        context = {"directory": directory}
        for family in (Algorithm, Optimizer, Quantizer, Code):  # registers the classes of Python objects
            family.model_validate(case_keys.get(family.family) or {}, context=context)
        return cls.model_validate(sections | {"problem": case_keys["problem"]}, context=context)
