"""The family of algorithms, and the resolution of the keys that an experiment omits."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

from qnet.comm.outages import Outages
from qnet.core.errors import InputError
from qnet.core.kinds import Kind
from qnet.network.graph import Graph
from qnet.optimizers.base import Optimizer
from qnet.problems.base import Holders, Problem, Task, Theory
from qnet.quantizers.base import Quantizer

if TYPE_CHECKING:
    from qnet.network.constraint import Constraint

type Defaults = dict[str, Any]  # for each key, a value or a pair (value, reason)


@dataclass(frozen=True)
class PlanningContext:
    """What the planner knows, from which an algorithm chooses its defaults."""

    graph: Graph
    constraint: Constraint
    problem: Problem
    task: Task
    theory: Theory
    outages: Outages | None
    must_survive: bool = False  # whether the run continues after agents fail

    @property
    def dim(self) -> int:
        return int(self.task.dims.max())


@dataclass(frozen=True)
class Resolution[A: Algorithm]:
    """An algorithm and its quantizer, with the reason for each value that qnet chose, by dotted key."""

    algorithm: A
    quantizer: Quantizer
    reasons: dict[str, str] = field(default_factory=dict)
    optimizer: Optimizer | None = None
    iterations: tuple[int, str] | None = None  # an estimate of the run's length, and its reason

    def fill_algorithm(self, **defaults: Any) -> Self:
        """Fill the algorithm's omitted keys from `Defaults`."""
        pairs = {key: x if _has_reason(x) else (x, "the default") for key, x in defaults.items()}
        reasons = {f"algorithm.{key}": pairs[key][1] for key in pairs if getattr(self.algorithm, key) is None}
        algorithm = self.algorithm.fill_defaults(**{key: pairs[key][0] for key in pairs})
        return replace(self, algorithm=algorithm, reasons=self.reasons | reasons)

    def fill_quantizer(self, scale: float, dim: int) -> Self:
        """Fill the quantizer's omitted keys for inputs whose norm is about `scale`."""
        quantizer = self.quantizer.resolved(scale, dim)
        return self.replace_quantizer(quantizer, f"suits inputs of norm {scale:.3g} in dimension {dim}")

    def replace_quantizer(self, quantizer: Quantizer, reason: str) -> Self:
        """`reason` applies to each key in which `quantizer` differs."""
        reasons = dict.fromkeys(_list_changed_keys(self.quantizer, quantizer, "quantizer"), reason)
        return replace(self, quantizer=quantizer, reasons=self.reasons | reasons)


def _list_changed_keys(old: Any, new: Any, path: str) -> list[str]:
    if not isinstance(old, Kind):
        return [path] if old != new else []
    return [key for name, x in old for key in _list_changed_keys(x, getattr(new, name), f"{path}.{name}")]


def _has_reason(default: Any) -> bool:
    return isinstance(default, tuple) and isinstance(default[-1], str)


class Algorithm(Kind):
    """A learning algorithm subclasses `Gossip`, and a sampler subclasses `Sampler`."""

    family: ClassVar[str] = "algorithm"
    builtin: ClassVar[dict[str, str]] = {
        "auto": "qnet.algorithms.automatic:Automatic",
        "diffusion": "qnet.algorithms.diffusion:Diffusion",
        "error-feedback": "qnet.algorithms.error_feedback:ErrorFeedback",
        "actc": "qnet.algorithms.actc:Actc",
        "choco": "qnet.algorithms.choco:Choco",
        "exact-diffusion": "qnet.algorithms.exact_diffusion:ExactDiffusion",
        "beer": "qnet.algorithms.beer:Beer",
        "push-sum": "qnet.algorithms.push_sum:PushSum",
        "push-diging": "qnet.algorithms.push_diging:PushDiging",
        "sharded": "qnet.algorithms.sharded:Sharded",
        "qlsd": "qnet.algorithms.sampling.qlsd:Qlsd",
        "qlsd-star": "qnet.algorithms.sampling.qlsd:QlsdStar",
        "qlsd-plus": "qnet.algorithms.sampling.qlsd:QlsdPlus",
        "langevin": "qnet.algorithms.sampling.langevin:Langevin",
        "hmc": "qnet.algorithms.sampling.hmc:Hmc",
        "sgld": "qnet.algorithms.sampling.sgld:Sgld",
        "dg-sgld": "qnet.algorithms.sampling.dg_sgld:DgSgld",
        "fsgld": "qnet.algorithms.sampling.fsgld:Fsgld",
        "fedbe": "qnet.algorithms.sampling.fedbe:FedBe",
    }
    holders: ClassVar[Holders] = "all"
    samples: ClassVar[bool] = False  # whether it draws from a posterior, rather than minimising
    uses_shard_trees: ClassVar[bool] = False
    default_code: ClassVar[str | None] = None  # replaces the codes' own default
    survives_failures: ClassVar[bool] = (
        False  # whether it stays correct when a consensus network loses agents
    )

    @classmethod
    def infer_kind(cls, keys: Mapping[str, Any]) -> str:
        return "auto"

    def resolve_defaults(
        self, context: PlanningContext, quantizer: Quantizer | None, optimizer: Optimizer | None
    ) -> Resolution[Self]:
        """Choose a value for every omitted key. Raises InputError for an invalid combination."""
        raise InputError(f"algorithm: {self.kind} must subclass qnet.algorithms.gossip.Gossip")

    def require_unbiased(self, quantizer: Quantizer, alternatives: str) -> None:
        if not quantizer.unbiased:
            raise InputError(
                f"quantizer: '{quantizer.kind}' is biased, which voids the guarantee of '{self.kind}'; "
                f"use an unbiased quantizer (anq, qsgd, rand-k, none) or one of the algorithms {alternatives}"
            )
