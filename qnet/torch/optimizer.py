"""`DecentralizedOptimizer`: wraps a PyTorch optimizer, and counts its steps to schedule the rounds."""

import atexit
import sys
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Self, cast

import numpy as np
import torch

from qnet.comm.failures import abort_on_failure
from qnet.comm.startup import join_world
from qnet.core.errors import InputError
from qnet.experiment.document import Source
from qnet.runner.session import Session
from qnet.storage.checkpoints import Checkpoint
from qnet.torch.driver import TorchDriver
from qnet.torch.planning import complete_case, list_run_ids
from qnet.torch.state import export_state, import_state
from qnet.torch.tensors import ModelTensors


class DecentralizedOptimizer(torch.optim.Optimizer):
    """Takes `optimizer`'s steps on each rank, and every few steps combines the ranks' copies of `model`.

    `experiment` is a file or dict without a `problem`, with one agent for each rank. By default it is
    `algorithm: sharded` on a complete graph. The ledger goes to `out`. Buffers are averaged every
    `buffer_rounds` rounds. On leaving the `with` block, all ranks hold the same model.
    """

    # GradScaler then calls `step` even after an overflow, so all ranks count the same steps.
    _step_supports_amp_scaling = True

    def __init__(
        self,
        model: torch.nn.Module,
        optimizer: torch.optim.Optimizer,
        experiment: Source | None = None,
        out: str | Path | None = None,
        *,
        overwrite: bool = False,
        buffer_rounds: int = 16,
    ) -> None:
        # `Optimizer.__init__` is not called: the groups, the state and the hooks are those of `optimizer`.
        self.optimizer, tensors, world = optimizer, ModelTensors(model, optimizer), join_world()
        self.rank, self.rank_count = world.rank, world.size
        self._session = session = Session(world, experiment or {}, type(self).__name__)
        with abort_on_failure(world):
            if not (isinstance(buffer_rounds, int) and buffer_rounds >= 1):
                raise InputError(f"buffer_rounds: expected an integer of at least 1, got {buffer_rounds!r}")
            tensors.check_layout(world)
            complete_case(session, tensors)
            self._stored_run_ids = [] if overwrite or out is None else list_run_ids(world, Path(out))
        self._open_run = partial(
            session.open_run, partial(TorchDriver, tensors, buffer_rounds), out, overwrite
        )
        self._metrics: dict[int, dict[str, float]] = defaultdict(dict)  # by step since the last round
        self._has_started = self._is_closed = False
        if not self._stored_run_ids:  # otherwise `load_state_dict` tells where the ledger continues
            self._open_run()
        self.out = session.output.target.path if out is None else Path(out)
        self._hooks = [
            optimizer.register_step_pre_hook(lambda *_: self._start_training()),
            optimizer.register_step_post_hook(lambda *_: self._count_step()),
        ]
        atexit.register(self._close_at_exit)

    @property
    def payload_bytes(self) -> int:
        """The bytes that this rank has sent since this object was created."""
        return 0 if self._stored_run_ids else int(self._driver.context.payload_bytes[0])

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "optimizer"), name)

    def zero_grad(self, *arguments: Any, **options: Any) -> None:
        self.optimizer.zero_grad(*arguments, **options)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        self.optimizer.add_param_group(param_group)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Take the inner optimizer's step. Calling that optimizer's `step` has the same effect."""
        self._check_open("step")
        if vars(self).get("found_inf"):  # GradScaler sets this and `grad_scale` for one call
            self._start_training()
            return self._count_step()
        if (scale := vars(self).get("grad_scale")) is not None:
            for gradient in (x.grad for group in self.param_groups for x in group["params"]):
                if gradient is not None:
                    gradient.div_(scale.to(gradient.device))
        return self.optimizer.step() if closure is None else self.optimizer.step(closure)

    def join(self) -> None:
        """Take part in rounds until all ranks have called this, and leave them with the same model."""
        self._check_open("join")
        self._start_training()
        while self._driver.schedule.period == self._run_round():  # that rank is still taking steps
            pass
        self._driver.average_models()

    def log_metrics(self, **metrics: Any) -> None:
        """Record numbers for this step. `qnet report` plots their mean over the ranks that log them."""
        values = {name: float(x.detach() if torch.is_tensor(x) else x) for name, x in metrics.items()}
        self._metrics[0 if self._stored_run_ids else self._driver.schedule.step_count] |= values
        if self._is_closed:
            self._write_metrics()

    def state_dict(self) -> dict[str, Any]:
        """This rank's state: the inner optimizer's, and under `qnet` that of the exchange and the model."""
        self._continue_ledger()
        state = export_state(self._driver) | {
            "metrics": {step: dict(values) for step, values in self._metrics.items()},
            "has_started": self._has_started,
            "ledger": self._session.mark_checkpoint(),
        }
        return self.optimizer.state_dict() | {"qnet": state}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Every rank loads its own state. One without `qnet` restores only the inner optimizer."""
        self._check_open("load_state_dict")
        state = state_dict.get("qnet")
        self._continue_ledger(state and state["ledger"])
        if state:
            import_state(self._driver, state)
            self._has_started = state["has_started"]
            self._metrics = defaultdict(dict, {step: dict(x) for step, x in state["metrics"].items()})
        self.optimizer.load_state_dict({key: value for key, value in state_dict.items() if key != "qnet"})

    def close(self) -> None:
        """Call `join`, and finish the ledger. Leaving a `with` block does this."""
        if self._is_closed:
            return
        try:
            self.join()
            self._write_metrics()
            self._driver.parameters.read_vector(self._driver.estimate)
            self._session.mark_checkpoint()
        except BaseException:
            self.__exit__(*sys.exc_info())
            raise
        self._remove_hooks()
        self._session.finish_run()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: Any) -> None:
        if exception_info[0] is None:
            self.close()
        elif not self._is_closed:
            self._remove_hooks()
            self._session.abort_run(*exception_info)

    @property
    def _driver(self) -> TorchDriver:
        return cast(TorchDriver, self._session.attempt.driver)

    def _continue_ledger(self, position: list[Any] | None = None) -> None:
        """Collective while `out` holds a run that is not open. `position` is from `mark_checkpoint`."""
        if not self._stored_run_ids:
            return
        positions = self._session.world.allgather_values(position)
        if not position or position[0] not in self._stored_run_ids or any(x != position for x in positions):
            raise InputError(
                "`out` already holds results; choose another, pass overwrite=True, or first load on all "
                "ranks the state_dict that this run returned after the same step"
            )
        self._open_run(Checkpoint(*position[1:]))
        self._stored_run_ids = []

    def _start_training(self) -> None:
        """The caller may have loaded weights since the constructor ran."""
        if not self._has_started:
            self._continue_ledger()
            self._driver.set_start_point()
            self._has_started = True

    def _count_step(self) -> None:
        schedule = self._driver.schedule
        schedule.step_count += 1
        if schedule.step_count == schedule.period:
            self._run_round()

    def _run_round(self) -> int:
        """Run a round unless no rank has taken a step. Returns the most steps that any rank took."""
        driver, loop = self._driver, self._session.loop
        learning_rate = sum(float(group.get("lr") or 0) for group in self.param_groups)
        if step_count := driver.schedule.agree_on_round(driver.context.shard_trees, learning_rate):
            self._write_metrics()
            driver.round_end, driver.schedule.step_count = loop.iteration + step_count, 0
            loop.advance_to(driver.round_end)
        return step_count

    def _write_metrics(self) -> None:
        for step_count, values in self._metrics.items():
            self._session.write_metrics(step_count, {name: np.array([[x]]) for name, x in values.items()})
        self._metrics.clear()

    def _check_open(self, method_name: str) -> None:
        if self._is_closed:
            raise InputError(f"{method_name}: the DecentralizedOptimizer is closed; call it inside the block")

    def _remove_hooks(self) -> None:
        self._is_closed = True
        atexit.unregister(self._close_at_exit)
        for hook in self._hooks:
            hook.remove()

    def _close_at_exit(self) -> None:
        """Without a `with` block, the other ranks would wait for this one indefinitely."""
        error = getattr(sys, "last_exc", None)
        self.__exit__(error and type(error), error, error and error.__traceback__)
