"""Step sizes that change over a run. None depends on its length, so a run can be extended."""

from typing import Literal

from qnet.core.kinds import Count, NonNegativeInt, Settings


class Schedule(Settings):
    """With t = (iteration − delay) / every, the step is divided by 1 + t, √(1 + t) or 2^⌊t⌋."""

    kind: Literal["constant", "inverse", "inverse-sqrt", "halving"] = "inverse"
    every: Count = 1000
    """The time scale of the decay, in iterations."""
    warmup: NonNegativeInt = 0
    """Iterations over which the step first rises linearly."""
    delay: NonNegativeInt | None = None
    """Iterations before the decay begins."""

    def compute_factor(self, iteration: int) -> float:
        warmup_factor = min(1.0, (iteration + 1) / (self.warmup + 1))
        iteration = max(0, iteration - (self.delay or 0))
        match self.kind:
            case "constant":
                return warmup_factor
            case "inverse":
                return warmup_factor / (1 + iteration / self.every)
            case "inverse-sqrt":
                return warmup_factor / (1 + iteration / self.every) ** 0.5
            case "halving":
                return warmup_factor * 0.5 ** (iteration // self.every)
