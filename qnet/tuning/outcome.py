"""The `Tuning` class that `qnet.tune` returns, and its summary table."""

from dataclasses import dataclass

from qnet.results.formatting import format_bytes
from qnet.tuning.confirmation import SEED_COUNT, Candidate
from qnet.tuning.runner import Objective
from qnet.tuning.search import Trial
from qnet.tuning.tolerance import Tolerance


@dataclass(frozen=True, repr=False)
class Tuning:
    tolerance: Tolerance
    objective: Objective
    original: Candidate
    tuned: Candidate  # the original if no cheaper scheme was confirmed
    uncompressed: Candidate | None  # float32, with the most local steps that stay within the tolerance
    trials: list[Trial]  # on the search's seed; the first is the original

    @property
    def saving(self) -> float:
        """The original's bytes divided by the tuned scheme's."""
        return self._compute_saving(self.tuned)

    def _compute_saving(self, candidate: Candidate) -> float:
        original_bytes = self.original.figures.get_bytes(self.objective)
        return original_bytes / max(candidate.figures.get_bytes(self.objective), 1)

    def __repr__(self) -> str:
        candidates = {"original": self.original, "tuned": self.tuned, "uncompressed": self.uncompressed}
        metric = "loss" if self.tolerance.metric == "loss" else "MSD, dB"
        rows: list[tuple[str, ...]] = [("", metric, "worse by", "payload", "wire, est.", "fewer", "scheme")]
        rows += [(name, *self._format_row(candidate)) for name, candidate in candidates.items() if candidate]
        lines = ["{:12} {:>8} {:>9} {:>8} {:>10} {:>8}  {}".format(*row) for row in rows]
        lines.append(f"Means over {SEED_COUNT} held-out seeds; bytes are those of one repeat.")
        if not self.uncompressed:
            lines.append(f"No uncompressed run was confirmed within {self.tolerance}.")
        if self.tuned.scheme == self.original.scheme:
            lines.append(f"Nothing cheaper was confirmed within {self.tolerance}, so the original is kept.")
        return "\n".join(lines)

    def _format_row(self, candidate: Candidate) -> tuple[str, ...]:
        keys = candidate.scheme["algorithm"]
        features = {
            f"{keys['local_steps']} local steps": keys["local_steps"] > 1,
            "sparse links": keys.get("links") == "sparse",
            "momentum": keys.get("mixing_momentum"),
            "averaging": keys.get("output_averaging"),
        }
        algorithm, quantizer, code = (section["kind"] for section in candidate.scheme.values())
        kinds = f"{algorithm} + floats" if quantizer == "none" else f"{algorithm} + {quantizer} + {code}"
        return (
            f"{candidate.figures.accuracy:.4g}",
            f"{candidate.gap:.2f}{self.tolerance.unit}",
            format_bytes(candidate.figures.payload),
            format_bytes(candidate.figures.wire),
            f"{self._compute_saving(candidate):,.2f}×",
            ", ".join([kinds, *(name for name, is_used in features.items() if is_used)]),
        )
