"""Upgrades the manifest of a run that an earlier release stored."""

import json

from qnet.storage.records import Record

_SGD_KEYS = {"kind": "sgd", "momentum": 0.0, "nesterov": False}
_DATA_PROBLEMS = ("average", "gaussian", "least-squares", "logistic", "softmax", "torch")


def migrate_manifest(manifest: Record) -> Record:
    """Fill each key that was added since, with the value that reproduces the stored run."""
    manifest.setdefault("reasons", {})  # format 3
    if not manifest["samples"] and "optimizer" not in manifest["experiment"]:  # format 3
        _add_keys(manifest, "optimizer", _SGD_KEYS)
    for key in ("settling", "basis", "bias_fraction", "stall_cause"):  # format 4
        manifest.setdefault(key, None)
    problem = manifest["experiment"]["problem"]
    if problem["kind"] in _DATA_PROBLEMS and "weighting" not in problem:  # format 4
        _add_keys(manifest, "problem", {"weighting": "rows" if manifest["samples"] else "agents"})
    manifest.setdefault("settling_remedy", None)  # format 5
    manifest.setdefault("buffer_dim", 0)  # format 5
    return manifest


def _add_keys(manifest: Record, section: str, keys: Record) -> None:
    manifest["experiment"].setdefault(section, {}).update(keys)
    manifest["identity"] |= {f"{section}.{key}": json.dumps(value) for key, value in keys.items()}
