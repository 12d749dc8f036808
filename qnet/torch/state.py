"""Converts one rank's exchange state to and from values that `torch.load(weights_only=True)` accepts."""

import json
from dataclasses import asdict
from typing import Any

import torch

from qnet.core.checksums import compute_checksum
from qnet.core.errors import InputError
from qnet.torch.driver import TorchDriver
from qnet.torch.schedule import RoundSchedule


def export_state(driver: TorchDriver) -> dict[str, Any]:
    """Views, as in PyTorch's own `state_dict`. The model is included, since it differs between ranks."""
    driver.engine.finish_all_rounds()
    return {
        **_describe_owner(driver),
        "schedule": asdict(driver.schedule),
        "arrays": [torch.from_numpy(array) for array in driver.context.states.list_arrays()],
        "model": {name: tensor.detach() for name, tensor in driver.list_variables().items()},
    }


def import_state(driver: TorchDriver, state: dict[str, Any]) -> None:
    own = export_state(driver)
    remedy = "or delete its key 'qnet' to restore only the inner optimizer"
    if state["rank"] != own["rank"]:
        raise InputError(
            f"load_state_dict: rank {own['rank']} was given rank {state['rank']}'s state; "
            f"save and load one file for each rank, {remedy}"
        )
    if state["checksum"] != own["checksum"] or state["model"].keys() != own["model"].keys():
        raise InputError(
            f"load_state_dict: the model or the experiment differs from the state's; restore it, {remedy}"
        )
    for target, source in zip(own["arrays"], state["arrays"], strict=True):
        target.copy_(source)
    for name, target in own["model"].items():
        target.copy_(state["model"][name])
    driver.schedule = RoundSchedule(**state["schedule"])


def _describe_owner(driver: TorchDriver) -> dict[str, Any]:
    """The rank, and a checksum of all that gives its arrays their meaning."""
    assignment = driver.assignment
    sections = {name: keys for name, keys in assignment.scheme.items() if name != "run"}
    text = json.dumps([sections, driver.parameters.segments, assignment.labels, assignment.routes.tolist()])
    return {"rank": int(assignment.rows.agents[0]), "checksum": compute_checksum(text.encode())}
