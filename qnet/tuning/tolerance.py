"""The `--within` tolerance: how much less accurate than the original a tuned scheme may be."""

import math
import re
from dataclasses import dataclass
from typing import Literal, Self

from qnet.core.errors import InputError

Metric = Literal["steady_msd_db", "loss"]


@dataclass(frozen=True)
class Tolerance:
    """`amount` is in decibels of steady MSD, or in per cent of the pooled loss.

    >>> Tolerance.from_text("2%").compute_gap(accuracy=0.625, original=0.5)
    25.0
    """

    amount: float
    metric: Metric

    @classmethod
    def from_text(cls, text: str) -> Self:
        match = re.fullmatch(r"(\d+\.?\d*|\.\d+)(e[-+]?\d+)?(db|%)", "".join(str(text).lower().split()))
        amount = float(match[1] + (match[2] or "")) if match else 0.0
        if not match or not 0 < amount < math.inf:
            raise InputError(
                f"--within {text}: expected a number above 0 and its unit, "
                "as in 0.5dB for the steady error or 2% for the loss"
            )
        return cls(amount, "loss" if match[3] == "%" else "steady_msd_db")

    @property
    def unit(self) -> str:
        return "%" if self.metric == "loss" else " dB"

    def __str__(self) -> str:
        return f"{self.amount:g}{self.unit}"

    def compute_gap(self, accuracy: float, original: float) -> float:
        """How much worse `accuracy` is than `original`, in this tolerance's unit."""
        return (accuracy - original) * (100 / max(original, 1e-300) if self.metric == "loss" else 1)
