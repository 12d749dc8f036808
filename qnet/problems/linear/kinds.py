"""The problem kinds `least-squares`, `logistic` and `softmax`."""

from typing import Any, ClassVar

from qnet.core.arrays import Floats, Ragged
from qnet.core.errors import InputError, format_list
from qnet.network.constraint import Constraint
from qnet.problems.base import Costs, Preconditioner, Task, Theory
from qnet.problems.coordinates import ComponentGroups
from qnet.problems.data.examples import Examples
from qnet.problems.linear.model import LOSS_CURVATURES, LinearModel, Loss
from qnet.problems.linear.whitening import BlockScaling, Design, DiagonalWhitening, FullWhitening, Whitening
from qnet.problems.supervised import ModelCosts, Supervised

_MAX_FULL_MULTIPLICATIONS = 2**18  # to apply a dense preconditioner to one vector


class Linear(Supervised):
    preconditioners = ("none", "scalar", "diagonal", "full")
    loss: ClassVar[Loss]

    intercept: bool = False
    """Appends a constant feature with the value 1."""

    @property
    def is_classifier(self) -> bool:
        return self.loss != "squared"

    def build_model(self, shared: dict[str, Any]) -> LinearModel:
        outputs = len(shared["classes"]) if self.loss == "softmax" else 1
        return LinearModel(self.loss, shared["features"] + self.intercept, outputs)

    def compute_theory(self, task: Task, constraint: Constraint) -> Theory:
        from qnet.problems.linear.theory import compute_linear_theory

        if "x" not in task.owned:
            return Theory()
        x, y = task.owned["x"], task.owned["y"].values
        model, weights = self.build_model(task.shared), self.compute_agent_weights(x.sizes)
        return compute_linear_theory(model, x, y, weights, self.ridge, self.batch, constraint)

    def choose_preconditioner(self, task: Task, constraint: Constraint) -> tuple[Preconditioner, str]:
        model = self.build_model(task.shared)
        if constraint.blocks:
            return "diagonal", "scales the columns, and preserves the block subspace"
        if model.features * model.dim > _MAX_FULL_MULTIPLICATIONS:
            return "diagonal", f"standardizes the {model.features:,} columns, which are too many to whiten"
        return "full", "whitens the columns, whatever their units"

    def is_ill_conditioned(self, preconditioner: Preconditioner) -> bool:
        return self.is_classifier or preconditioner != "full"

    def suggest_settling_remedy(self) -> str | None:
        remedy = "If the classes are separable or a row is an extreme outlier, set problem.ridge or drop it"
        return remedy if self.is_classifier and not self.ridge else None

    def build_coordinates(self, costs: Costs, kind: str, groups: ComponentGroups | None) -> Whitening:
        assert isinstance(costs, ModelCosts)
        outputs, x = int(costs.rows.dims[0]) // costs.x.shape[1], Ragged(costs.x, costs.starts)
        design = Design(x, costs.batches, outputs, LOSS_CURVATURES[self.loss], costs.ridge)
        if groups is not None:
            return BlockScaling(design, groups)
        return FullWhitening(design) if kind == "full" else DiagonalWhitening(design)

    def _build_inputs(self, examples: Examples, feature_count: int, intercept: bool = False) -> Floats:
        return super()._build_inputs(examples, feature_count, self.intercept)


class LeastSquares(Linear):
    """J_k = the mean of ½(xᵀw − y)² + (ridge/2)‖w‖²."""

    loss: ClassVar[Loss] = "squared"
    kind: str = "least-squares"


class Logistic(Linear):
    """J_k = the mean of log(1 + exp(∓xᵀw)) + (ridge/2)‖w‖², with − for the second of two classes."""

    loss: ClassVar[Loss] = "logistic"
    kind: str = "logistic"

    def _resolve_classes(self, examples: Examples) -> list[str]:
        if len(names := super()._resolve_classes(examples)) > 2:
            origin = "problem.classes" if self.classes else examples.origin
            remedy = "logistic supports only two, so use softmax"
            raise InputError(f"{origin} has {len(names)} classes ({format_list(names)}); {remedy}")
        return names


class Softmax(Linear):
    """J_k = the mean cross-entropy of softmax(Wᵀx) + (ridge/2)‖w‖²; w is features × classes, row-major."""

    loss: ClassVar[Loss] = "softmax"
    kind: str = "softmax"
