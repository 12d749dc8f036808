"""Compiles an `Agent`'s traced statements into a list of bound kernels and channel operations."""

import math
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from itertools import takewhile
from typing import Any

import numpy as np

from qnet.algorithms.agent import Agent
from qnet.algorithms.mixing import Gains, Mixer
from qnet.core.arrays import Floats, Ints
from qnet.core.errors import EquationError
from qnet.core.fusion import bind_statements
from qnet.core.jit import bind_kernel, kernel
from qnet.core.sums import dot
from qnet.core.tracing import Statement, Vector

type Step = Callable[[], None]


class Program:
    """`start_steps` precede `start_exchange`, the first send, and `finish_steps` begin with waiting for it.

    Intermediate vectors reuse `scratch` where they can. The steps read `agent.index`.
    """

    def __init__(self, agent: Agent, mixer: Mixer, scratch: Floats) -> None:
        self.agent, self._mixer, self._scratch = agent, mixer, scratch
        self.start_steps: list[Step] = []
        self.start_exchange: Callable[[int], None] = lambda index: None
        self.finish_steps: list[Step] = []
        self._steps = self.start_steps
        self._delivered_arrays: set[int] = set()  # ids of the replicas that earlier sends update
        if agent.w.operands or any(s.target is s.value and not s.target.use_count for s in agent.statements):
            raise EquationError("the result of an expression is never used; write w[:] = ..., not w = ...")
        for statement in agent.statements:  # a `mix` that cannot be fused gets a pass of its own
            if statement.target.is_stored and not _match_mixing(statement):
                for operand in statement.list_operands():
                    operand.is_stored |= operand.operation == "mix"
        self._pending = [statement for statement in agent.statements if statement.target.is_stored]
        while self._pending:
            self._compile_next(self._pending[0])

    def run_steps(self, index: int) -> None:
        """Run all steps, for iteration or round `index`."""
        self.agent.index = index
        for step in self.start_steps:
            step()
        self.start_exchange(index)
        for step in self.finish_steps:
            step()

    def _compile_next(self, statement: Statement) -> None:
        target, rows = statement.target, self.agent.context.rows
        if target.operation == "send":
            return self._compile_send(self._pending.pop(0))
        if target.is_replica:
            raise EquationError("update a replica directly after send, from replicas and the message")
        if mixing := _match_mixing(statement):
            self._check_mixable(mixing[0])
            self._take_statements(1)
            step = self._mixer.bind_mixing(target.array, mixing[0].array, mixing[1], target.is_scalar)
        elif target.operation == "call":
            del self._pending[0]
            step = partial(_call_function, target, self.agent)
        elif target.operation == "rms":
            self._take_statements(1)
            step = bind_kernel(_compute_rms, target.array, next(statement.list_operands()).array, rows.starts)
        else:
            group = takewhile(lambda s: not s.target.is_replica and _can_fuse(s, statement), self._pending)
            statements = self._take_statements(len(list(group)))
            step = bind_statements(statements, rows.with_dims(1) if target.is_scalar else rows)
        self._append_step(step, statement)

    def _compile_send(self, send: Statement) -> None:
        """Updates of the form x += c · message are fused into decoding. Others run after each delivery."""
        agent, message, channel = self.agent, send.target, self.agent.channels[send.target]
        sinks: list[tuple[Floats, float]] = []
        updates: list[Statement] = []
        while self._pending:
            statement = self._pending[0]
            if not updates and (sink := _match_sink(statement, send)):
                sinks.append(sink)
            elif _is_replicable(statement, send):
                updates.append(statement)
                if statement.target is statement.value:
                    statement.target.array, statement.target.is_replica = channel.rows.allocate_zeros(), True
            else:
                break
            del self._pending[0]
        on_delivery, copy = None, None
        if any(x is message for statement in self._pending for x in statement.list_operands()):
            copy = agent.wrap_array(channel.rows.allocate_zeros(), message.is_scalar)
            updates.append(Statement(copy, message, math.inf))
        if updates:
            message.array = channel.rows.allocate_zeros()
            sinks.append((message.array, 1.0))
            updates.append(Statement(message, 0.0, math.inf))
            on_delivery = bind_statements(updates, channel.rows, channel.send_rounds)
        if copy is not None:
            message.array = copy.array
        # Each channel replays its missed rounds separately, so two must not share a replica.
        arrays = {id(x) for x, _ in sinks} | {id(s.target.array) for s in updates}
        arrays |= {id(x.array) for s in updates for x in s.list_operands() if x.is_stored}
        self._check_outage_order(arrays.isdisjoint(self._delivered_arrays))
        self._delivered_arrays |= arrays
        x = next(send.list_operands()).array[: channel.senders.size]
        start, finish = channel.bind_exchange(x, sinks, on_delivery)
        find_open = self._mixer.bind_open_links(channel.links)
        start_send = (lambda index: start(index, find_open(index))) if find_open else start
        if self.finish_steps or send.round_limit < math.inf:
            self._append_step(lambda: start_send(agent.index), send)
        else:
            self.start_exchange = start_send
        self._steps = self.finish_steps
        self._append_step(finish, send)

    def _take_statements(self, count: int) -> list[Statement]:
        """Dequeue `count` statements, and allocate the intermediate vectors that they define."""
        statements, rows = self._pending[:count], self.agent.context.rows
        for target, value, _ in statements:
            del self._pending[0]
            later_arrays = (getattr(x, "array", None) for s in self._pending for x in s.list_operands())
            if target is value and (target.is_scalar or any(x is self._scratch for x in later_arrays)):
                target.array = (rows.with_dims(1) if target.is_scalar else rows).allocate_zeros()
            elif target is value:
                target.array = self._scratch
        return statements

    def _check_mixable(self, source: Vector) -> None:
        if not source.is_replica:
            raise EquationError("agent.mix takes a replica or a message, since neighbours know nothing else")
        is_updated_later = any(getattr(s.target, "array", None) is source.array for s in self._pending)
        self._check_outage_order(bool(self.finish_steps) and not is_updated_later)

    def _check_outage_order(self, is_valid: bool) -> None:
        if self.agent.context.outages and not is_valid:
            raise EquationError("with outages, each replica takes one send a round, and is mixed after it")

    def _append_step(self, step: Step, statement: Statement) -> None:
        agent, limit = self.agent, statement.round_limit
        self._steps.append(step if limit == math.inf else lambda: step() if agent.index < limit else None)


def _call_function(call: Vector, agent: Agent) -> None:
    call.compute_value(agent.index)


def _collect_terms(statement: Statement) -> dict[Any, float]:
    """The statement's value as a linear combination: the coefficient of each term."""
    terms: dict[Any, float] = defaultdict(float)

    def add_terms(x: Any, gain: float, is_root: bool = False) -> None:
        match (x.operation, *x.operands) if isinstance(x, Vector) and (is_root or not x.is_stored) else ():
            case ("add" | "subtract" as operation, Vector() as left, Vector() as right):
                add_terms(left, gain)
                add_terms(right, gain if operation == "add" else -gain)
            case ("multiply", float(factor), vector) | ("multiply", vector, float(factor)):
                add_terms(vector, gain * factor)
            case _:
                terms[x] += gain

    add_terms(statement.value, 1.0, statement.target is statement.value)
    return dict(terms)


def _match_mixing(statement: Statement) -> tuple[Vector, Gains] | None:
    """For target = a · target + b · x + c · mix(x): x and (a, b, c)."""
    terms, target = _collect_terms(statement), statement.target
    for term in list(terms):
        if getattr(term, "operation", None) == "mix" and (term is target or not term.is_stored):
            source, mixed_gain = term.operands[0], terms.pop(term)
            gains = terms.pop(target, 0.0), terms.pop(source, 0.0), mixed_gain
            return None if terms or target.is_scalar != term.is_scalar else (source, gains)
    return None


def _match_sink(statement: Statement, send: Statement) -> tuple[Floats, float] | None:
    """For state += gain · message: the state's array and the gain."""
    terms, target = _collect_terms(statement), statement.target
    is_sink = terms.keys() == {target, send.target} and terms[target] == 1 and target.operation == "state"
    return (target.array, terms[send.target]) if is_sink and _can_fuse(statement, send) else None


def _can_fuse(statement: Statement, first: Statement) -> bool:
    """Whether `statement` is element-wise, and runs on the same layout and in the same rounds as `first`."""
    target, is_same_block = statement.target, statement.round_limit == first.round_limit
    is_elementwise = target.operation not in ("send", "rms", "call") and not _match_mixing(statement)
    return is_elementwise and is_same_block and target.is_scalar == first.target.is_scalar


def _is_replicable(statement: Statement, send: Statement) -> bool:
    """Whether every neighbour can evaluate `statement` on its own copies."""
    reads_replicas = all(x.is_replica for x in statement.list_operands() if x.is_stored)
    is_local_state = statement.target.operation == "state" and not statement.target.is_replica
    return reads_replicas and not is_local_state and _can_fuse(statement, send)


@kernel
def _compute_rms(out: Floats, x: Floats, starts: Ints) -> None:
    for row in range(len(out)):
        vector = x[starts[row] : starts[row + 1]]
        out[row] = np.sqrt(dot(vector, vector) / len(vector))
