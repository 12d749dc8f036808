"""The keys of `problem: torch`. PyTorch is imported only when a module is built."""

from dataclasses import replace
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from qnet.core.errors import InputError
from qnet.core.kinds import Count
from qnet.core.rows import Rows
from qnet.network.constraint import Constraint
from qnet.problems.base import Costs, DataCosts, GradientNoise, Preconditioner, ProblemContext, Task
from qnet.problems.coordinates import ComponentGroups
from qnet.problems.neural.standardization import LayerStandardization
from qnet.problems.supervised import ModelCosts, Supervised
from qnet.problems.texts import pack_texts
from qnet.problems.user_code import Options, Reference

if TYPE_CHECKING:
    from qnet.problems.neural.model import TorchModel

_MAX_COLUMN_RATIO = 1e3  # between the magnitudes of input columns that are not standardized


class Torch(Supervised):
    """J_k = a module's mean loss + (ridge/2)‖w‖², in float32; w is its trainable parameters, concatenated."""

    dtype: ClassVar[str] = "float32"
    preconditions_any_optimizer = True  # AdamW neither centres the columns nor rescales the initial weights

    kind: str = "torch"
    factory: Reference = None
    """`module:name` of a function or class that creates the module and may take `features` and `classes`."""
    options: Options = Field(default_factory=dict)
    """Keyword arguments for the factory."""
    hidden: list[Count] | None = None
    """Instead of a factory: the hidden layer widths of a multilayer perceptron with ReLU."""
    shape: list[Count] | None = None
    """The shape of one input to the module, such as [1, 28, 28]. The default is a flat vector."""
    loss: Literal["cross-entropy", "squared"] = "cross-entropy"
    """The module returns one logit per class, or one number whose loss is ½(output − y)²."""
    threads: Count = 1
    """PyTorch's thread count on each rank. It affects the least significant bits of the results."""

    @model_validator(mode="after")
    def _validate_module_keys(self) -> Self:
        if (self.factory is None) == (self.hidden is None):
            raise ValueError("specify either 'factory', as module:name, or 'hidden', such as [32]")
        if self.factory is None and (self.options or self.shape):
            raise ValueError("'options' and 'shape' apply only to 'factory'; remove them")
        return self

    @property
    def is_classifier(self) -> bool:
        return self.loss == "cross-entropy"

    def get_gradient_noise(self, task: Task) -> GradientNoise:
        return "stream" if self.batch else "none"  # a control variate does not help a neural network

    def list_preconditioners(self, task: Task, constraint: Constraint) -> tuple[Preconditioner, ...]:
        """A shift of the output layer's bias preserves only the consensus subspace."""
        applies = not constraint.blocks and (self.is_classifier or constraint.consensus)
        return (*self.preconditioners, "diagonal") if applies else self.preconditioners

    def choose_preconditioner(self, task: Task, constraint: Constraint) -> tuple[Preconditioner, str]:
        if "diagonal" in self.list_preconditioners(task, constraint):
            count = len(task.shared["affine_layers"])
            return "diagonal", f"{count} layer(s) of the module absorb the units of the data"
        return "scalar", "the agents measure the module's curvature"

    def build_coordinates(
        self, costs: Costs, kind: str, groups: ComponentGroups | None
    ) -> LayerStandardization:
        assert isinstance(costs, ModelCosts)
        return LayerStandardization(costs, costs.shared["affine_layers"])

    def describe_stall(self, task: Task, preconditioner: Preconditioner | None) -> str | None:
        has_input_layer = any(layer["columns"] is not None for layer in task.shared["affine_layers"])
        if "x" not in task.owned or task.buffer_dim or (has_input_layer and preconditioner == "diagonal"):
            return None
        x = task.owned["x"].values
        magnitudes = np.maximum(x.max(axis=0), -x.min(axis=0))
        typical = np.quantile(magnitudes[magnitudes > 0], 0.25, method="lower") if magnitudes.any() else 1.0
        if (ratio := magnitudes.max() / typical) <= _MAX_COLUMN_RATIO:
            return None
        return (
            f"the columns of problem.data differ {ratio:.0e}-fold in magnitude, so a module barely learns "
            f"from the small ones; standardize them{', or leave out algorithm' if has_input_layer else ''}"
        )

    def estimate_work(self, task: Task) -> float:
        return super().estimate_work(task) + 3e5 * len(task.dims)

    def build_costs(self, task: Task, rows: Rows) -> DataCosts:
        from qnet.problems.neural.costs import TorchCosts

        return TorchCosts(self, task, rows)

    def _complete_task(self, task: Task, model: Any, context: ProblemContext) -> Task:
        from qnet.problems.neural.costs import check_rows
        from qnet.problems.neural.layers import find_affine_layers

        labels = pack_texts([[label] for label in context.graph.labels])
        task = replace(task, owned=task.owned | {"labels": labels})
        if "x" in task.owned:
            check_rows(model.bound, task.owned["x"], task, self.batch)
        layers = find_affine_layers(model, task.shared["features"], not self.is_classifier)
        layout = {"segments": model.segments, "buffer_dim": model.buffer_dim, "affine_layers": layers}
        return replace(task, shared=task.shared | layout)

    def build_model(self, shared: dict[str, Any]) -> TorchModel:
        if find_spec("torch") is None:
            raise InputError("problem: torch requires PyTorch; run: pip install 'qnet-mpi[torch]'")
        from qnet.problems.neural.model import TorchModel

        return TorchModel(self, shared["features"], len(shared["classes"]) if self.is_classifier else 1)
