"""The search space: families (an algorithm and a quantizer), each with a few numeric parameters."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from qnet.algorithms.base import Algorithm
from qnet.core.errors import InputError
from qnet.tuning.runner import Scheme, TrialRunner

Point = Mapping[str, float]  # parameter values by name; `steps_index` indexes `SearchSpace.local_steps`

# Each quantizer's keys at coarseness c. At c = 1 the level spacing is `unit`, about one gradient step.
_QUANTIZERS: dict[str, Callable[[float, float, int], dict[str, Any]]] = {
    "deadzone": lambda c, unit, dim: {"width": c * unit},
    "anq": lambda c, unit, dim: {"eta": c * unit / 2},
    "qsgd": lambda c, unit, dim: {"levels": math.ceil(math.sqrt(dim) / c)},
    "sign": lambda c, unit, dim: {"block": min(dim, math.ceil(32 * c))},
    "top-k": lambda c, unit, dim: {"k": min(dim, math.ceil(dim / (4 * c))), "then": "sign"},
    "rand-k": lambda c, unit, dim: {"k": min(dim, math.ceil(dim / (2 * c))), "then": "qsgd"},
}
# The ranges of the factors by which an algorithm's defaults are multiplied.
_FACTOR_RANGES = {
    "diffusion": {"mixing": (0.3, 1.3)},
    "actc": {},  # its damping scales the step, which is not tuned
    "error-feedback": {"mixing": (0.3, 1.5), "damping": (0.4, 1.2), "gain": (0.05, 1.1)},
    "choco": {"mixing": (0.3, 2.0), "damping": (0.2, 1.2)},
    "exact-diffusion": {"mixing": (0.3, 2.0), "damping": (0.3, 1.2), "integral": (0.05, 1.5)},
    "push-sum": {"mixing": (0.3, 2.0), "damping": (0.2, 1.2)},
}
# Every trial inherits these from the original, unless its point has a value for them.
_INHERITED_KEYS = (
    *("step", "schedule", "preconditioner", "max_step_curvature", "variance_reduction"),
    *("delay_rounds", "links", "output_averaging"),
)


@dataclass(frozen=True)
class Family:
    algorithm: str
    quantizer: str

    @property
    def has_trigger(self) -> bool:
        """Whether `algorithm.trigger` is searched, as a multiple of `quantizer.width`."""
        return (self.algorithm, self.quantizer) == ("error-feedback", "deadzone")

    @property
    def factor_ranges(self) -> dict[str, tuple[float, float]]:
        return _FACTOR_RANGES[self.algorithm]

    @property
    def linear_ranges(self) -> dict[str, tuple[float, float]]:
        """The ranges of all parameters except the factors, `coarseness` and `steps_index`."""
        ranges = {"deadzone": {"threshold": (0.5, 1.0)}, "anq": {"omega": (0.0, 0.5)}}.get(self.quantizer, {})
        return ranges | ({"trigger": (0.0, 1.3)} if self.has_trigger else {})

    @property
    def initial_points(self) -> list[Point]:
        """The defaults and, with a trigger, rare messages in which most components change by one level."""
        defaults = {"threshold": 1.0, "omega": 0.0, "trigger": 0.0}
        point = dict.fromkeys(self.factor_ranges, 1.0) | {name: defaults[name] for name in self.linear_ranges}
        gains = (0.6, 0.25) if self.has_trigger else ()
        return [point, *(point | {"trigger": 0.85, "gain": gain} for gain in gains)]


class SearchSpace:
    """The algorithms and local step counts that are valid for the runner's task."""

    def __init__(self, runner: TrialRunner, max_local_steps: int | None) -> None:
        self._runner, run, original = runner, runner.plan.experiment.run, runner.original["algorithm"]
        self._inherited_keys = {key: original[key] for key in _INHERITED_KEYS if key in original}
        self._dim = max(1, int(runner.plan.task.dims.max()))
        # Under a cap the spacing follows from it, and the code affects the accuracy, so neither is searched.
        self.has_cap = "max_message_bytes" in runner.original["quantizer"]
        end_on_round = runner.tolerance.metric == "loss"
        self.local_steps = _list_local_steps(run.iterations, max_local_steps, end_on_round)
        self.algorithms = [
            kind
            for kind in _FACTOR_RANGES
            if (kind != "actc" or original["kind"] == "actc")
            and (kind != "push-sum" or runner.plan.graph.directed)
            and (Algorithm.load_kind(kind).survives_failures or not run.survive)
            and self._is_valid(Family(kind, "none"))
        ]

    def generate_families(self, algorithm: str) -> Iterator[Family]:
        """`algorithm` with each quantizer that it accepts."""
        quantizers = ["capped"] if self.has_cap else _QUANTIZERS
        return filter(self._is_valid, (Family(algorithm, quantizer) for quantizer in quantizers))

    def _is_valid(self, family: Family) -> bool:
        try:
            self.build_scheme(family, {})
        except InputError:
            return False
        return True

    def build_scheme(self, family: Family, point: Point) -> Scheme:
        """The resolved scheme at `point`. Parameters that `point` lacks take their defaults."""
        algorithm = {"kind": family.algorithm, **self._inherited_keys} | self._build_message_keys(point)
        quantizer = self._build_quantizer_config(family, point, algorithm["step"])
        algorithm["local_steps"] = self.local_steps[int(point.get("steps_index", 0))]
        if family.algorithm == "actc":
            algorithm["damping"] = self._runner.original["algorithm"]["damping"]
        if point.get("trigger"):
            algorithm["trigger"] = _round_float(point["trigger"] * quantizer["width"])
        scheme = {"algorithm": algorithm, "quantizer": quantizer, "code": "adaptive"}
        if self.has_cap:
            scheme["code"] = self._runner.original["code"]
        defaults = self._runner.resolve_scheme(scheme)["algorithm"]
        for name in family.factor_ranges:
            algorithm[name] = min(1.0, _round_float(defaults[name] * point.get(name, 1.0)))
        return self._runner.resolve_scheme(scheme)

    def _build_message_keys(self, point: Point) -> dict[str, Any]:
        """The algorithm's keys for the parameters of `MessageSearch`."""
        keys: dict[str, Any] = {"links": "sparse"} if point.get("is_sparse") else {}
        if "step" in point:
            keys["step"] = _round_float(point["step"] * self._inherited_keys["step"])
        if (friction := point.get("friction", 1.0)) < 1:
            keys["mixing_momentum"] = math.floor(1000 * (1 - friction)) / 1000
        if (weight := point.get("output_averaging", 1.0)) < 1:
            keys["output_averaging"] = _round_float(weight)
        return keys

    def _build_quantizer_config(self, family: Family, point: Point, step: float) -> dict[str, Any]:
        if self.has_cap:
            return self._runner.original["quantizer"]
        if family.quantizer == "none":
            return {"kind": "none", "precision": "float32"}
        # The spacing grows as `gain` falls, so that one level still changes the state by the same amount.
        unit = 3 * step / math.sqrt(self._dim) / point.get("gain", 1.0)
        config = _QUANTIZERS[family.quantizer](point.get("coarseness", 1.0), unit, self._dim)
        config |= {name: point[name] for name in ("threshold", "omega") if name in point}
        return {"kind": family.quantizer} | {name: _round_float(value) for name, value in config.items()}


def _list_local_steps(iterations: int, max_steps: int | None, end_on_round: bool) -> list[int]:
    """Local step counts in a geometric sequence of ratio about 1.2, each leaving at least four rounds.

    >>> _list_local_steps(iterations=40, max_steps=None, end_on_round=False)
    [1, 2, 3, 4, 5, 6, 7, 8, 10]
    """
    max_steps = max(1, min(max_steps or iterations, iterations // 4))
    counts = {round(count) for count in np.geomspace(1, max_steps, 1 + math.ceil(5 * math.log(max_steps)))}
    if end_on_round:  # the loss is that of the final estimates, and steps after the last round increase it
        counts = {
            min(range(math.ceil(0.8 * count), count + 1), key=lambda steps: (iterations % steps, -steps))
            for count in counts
        }
    return sorted(counts)


def _round_float(value: Any) -> Any:
    """A float to three significant digits; any other value unchanged."""
    return float(f"{value:.3g}") if isinstance(value, float) else value
