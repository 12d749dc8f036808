"""Records element-wise NumPy equations on symbolic vectors, so that they can be compiled.

An algorithm or optimizer states its equations once, for one agent. Each operation appends a
`Statement`; `core.fusion` and `algorithms.compiler` turn the statements into kernels.
"""

import math
from collections.abc import Callable, Iterator
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from qnet.core.arrays import Floats
from qnet.core.errors import EquationError

type Operand = Vector | float


class Vector(NDArrayOperatorsMixin):
    """A symbolic vector. It supports operators, ufuncs, `np.where`, `x += ...` and `x[:] = ...`."""

    __hash__ = object.__hash__
    is_scalar: bool  # whether it is one number for each agent
    array: Floats  # the memory of a stored vector, for all hosted agents and repeats
    compute_value: Callable[[int], Any]  # of a coefficient, or the function of a call

    def __init__(self, tracer: Tracer, operation: str, operands: tuple[Operand, ...] = ()) -> None:
        self.tracer, self.operation, self.operands = tracer, operation, operands
        self.is_scalar = all(x.is_scalar for x in operands if isinstance(x, Vector))
        self.is_replica = False  # whether `array` also has rows for the neighbours on other ranks
        self.is_stored = not operands  # otherwise it is computed inside the statement that uses it
        self.use_count, self.write_count, self.round_limit = 0, tracer.write_count, tracer.round_limit

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Vector:
        (target,) = options.pop("out", (None,))
        if method != "__call__" or options or ufunc.signature or ufunc.nout > 1:
            raise EquationError(f"np.{ufunc.__name__} is not used element-wise, so it cannot be compiled")
        result = self.tracer.record_operation(ufunc.__name__, *operands)
        if target is None or target.operation != "state":
            return result
        target[:] = result
        return target

    def __array_function__(self, function: Any, types: Any, operands: Any, options: Any) -> Vector:
        if function is not np.where:
            raise EquationError(
                f"{function.__name__} cannot be compiled; use ufuncs, np.where or compute_rms"
            )
        return self.tracer.record_operation("where", *operands)

    def __setitem__(self, index: Any, value: Operand) -> None:
        is_vector = isinstance(value, Vector) and not value.is_scalar
        if self.operation != "state" or index != slice(None) or (self.is_scalar and is_vector):
            raise EquationError("only a whole state can be assigned, as in w[:] = ..., from its own shape")
        tracer = self.tracer
        tracer.statements.append(Statement(self, tracer.use_operand(value), tracer.round_limit))
        tracer.write_count += 1

    def __bool__(self) -> bool:
        raise EquationError("`if` cannot test a vector, since the equations are traced once; use np.where")

    @property
    def is_scaled_message(self) -> bool:
        """Whether this is a constant times a message, which is cheap to recompute and never changes."""
        vectors = [x for x in self.operands if isinstance(x, Vector)]
        is_product = self.operation == "multiply" and len(vectors) == 1
        return self.operation == "send" or (is_product and vectors[0].is_scaled_message)


class Statement(NamedTuple):
    """An assignment to a state or, if `target is value`, the evaluation of an expression."""

    target: Vector
    value: Operand
    round_limit: float  # it runs in the rounds before this one

    def list_operands(self) -> Iterator[Vector]:
        """The expressions that are computed inside this statement, and the stored vectors that it reads."""
        pending = list(self.target.operands if self.target is self.value else [self.value])
        while pending:
            if isinstance(operand := pending.pop(), Vector):
                yield operand
                pending += () if operand.is_stored else operand.operands


class Tracer:
    """Collects the statements of one function. `index` is the iteration or round while they run."""

    w: Vector  # the agent's estimate

    def __init__(self) -> None:
        self.statements: list[Statement] = []
        self.write_count, self.round_limit, self.index = 0, math.inf, 0

    def declare_state(self, name: str, start: Operand = 0.0, is_scalar: bool = False) -> Vector:
        """A checkpointed vector, or one number if `is_scalar`. It starts at a number, or at `w`."""
        raise NotImplementedError

    def wrap_array(self, array: Floats, is_scalar: bool = False, is_replica: bool = False) -> Vector:
        vector = Vector(self, "state")
        vector.array, vector.is_scalar, vector.is_replica = array, is_scalar, is_replica
        return vector

    def declare_coefficient(self, compute_value: Callable[[int], float]) -> Vector:
        """A number that changes over the run: `compute_value` of the iteration, or of the round."""
        vector = Vector(self, "coefficient")
        vector.compute_value = compute_value
        return vector

    def record_operation(self, operation: str, *operands: Any) -> Vector:
        result = Vector(self, operation, tuple(map(self.use_operand, operands)))
        self.statements.append(Statement(result, result, self.round_limit))
        return result

    def use_operand(self, operand: Any) -> Operand:
        """Store an expression that is used twice, or after a write that may have changed its inputs."""
        if isinstance(operand, Real):
            return float(operand)
        if not isinstance(operand, Vector) or operand.tracer is not self:
            raise EquationError(
                f"equations take numbers and this call's vectors, not {type(operand).__name__}"
            )
        if operand.operands and operand.round_limit < self.round_limit:
            raise EquationError("a value from inside limit_rounds is used after it; assign it to a state")
        operand.use_count += 1
        if operand.use_count > 1 or operand.write_count != self.write_count:
            operand.is_stored |= not operand.is_scaled_message
        return operand
