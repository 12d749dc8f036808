"""Computes the `posterior` fields of a sampler's summary, with a verdict. docs/sampling.md defines each."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from qnet.core.errors import format_list
from qnet.results.posterior.draws import Draws, get_draws
from qnet.results.posterior.mixing import MIN_CHAIN_LENGTH, compute_convergence
from qnet.results.recording import Recording

_HPD_LEVEL = 0.99
_MAX_R_HAT = 1.05  # bounds the maximum over many parameters, so it exceeds the conventional 1.01 for one
_MIN_ESS = 100
_MAX_TEMPERATURE = 1.5


def compute_diagnostics(
    result: Recording, reference: Recording | None = None, *, run_code: bool = False
) -> dict[str, Any]:
    """JSON values. `mixed` and `verdict` are always present; a statistic that is unavailable is None."""
    draws = get_draws(result, run_code)
    stats = {"chains": draws.values.shape[0], "draws": draws.values.shape[1], **compute_convergence(draws)}
    stats["bytes_per_effective_sample"] = result.payload_bytes / stats["ess"] if stats["ess"] else None
    stats["temperature"] = draws.temperature
    if predictions := draws.predictions:
        stats |= {"accuracy": predictions.accuracy, "ece": predictions.calibration_error}
    reference_draws = None if reference is None else draws.get_reference_draws(reference, run_code)
    if reference_draws:
        stats |= _compare_draws(draws, reference_draws)
    stats["mixed"], finding = _assess_mixing(draws, stats)
    return stats | {"verdict": " ".join([finding, *_list_caveats(draws, stats, reference_draws)])}


def _compare_draws(draws: Draws, reference: Draws) -> dict[str, float | None]:
    stats: dict[str, float | None] = {"hpd_error": None, "variance_ratio": None, "mean_error": None}
    if not draws.values.size:
        return stats
    if reference_variance := reference.values.var(axis=(0, 1), dtype=float).sum():
        shift = draws.values.mean(axis=(0, 1), dtype=float) - reference.values.mean(axis=(0, 1), dtype=float)
        stats["variance_ratio"] = float(draws.values.var(axis=(0, 1), dtype=float).sum() / reference_variance)
        stats["mean_error"] = float(np.sqrt(np.square(shift).sum() / reference_variance))
    if draws.potentials is not None and reference.potentials is not None:
        h, h_ref = np.quantile(draws.potentials, _HPD_LEVEL), np.quantile(reference.potentials, _HPD_LEVEL)
        stats["hpd_error"] = float(abs(h - h_ref) / h_ref) if h_ref else None
    p, p_ref = draws.predictions, reference.predictions
    if p and p_ref and np.array_equal(p.labels, p_ref.labels):
        stats["agreement"] = float(np.mean(p.classes == p_ref.classes))
        stats["total_variation"] = float(np.abs(p.probabilities - p_ref.probabilities).sum(axis=1).mean() / 2)
    return stats


def _assess_mixing(draws: Draws, stats: dict[str, Any]) -> tuple[bool | None, str]:
    """Whether the chains have mixed (None without ArviZ), and the evidence."""
    r_hat, ess = stats["r_hat"], stats["ess"]
    if not draws.is_markov_chain:
        return False, "These draws are an ensemble of models, not a Markov chain, so mixing does not apply."
    if stats["draws"] < MIN_CHAIN_LENGTH:
        return False, (
            f"The chains have not mixed: {stats['draws']} draws each are too few; "
            "raise run.iterations, or lower algorithm.burn_in or algorithm.thin."
        )
    if ess is None:
        return None, "Mixing was not checked, since that needs ArviZ: pip install 'qnet-mpi[arviz]'."
    if r_hat is None:
        return False, "The chains have not mixed: one of them is constant; lower algorithm.step."
    evidence = f"the largest R-hat is {r_hat:.3f} and the smallest effective sample size is {ess:,.0f}"
    if r_hat <= _MAX_R_HAT and ess >= _MIN_ESS:
        return True, f"The chains have mixed: {evidence}."
    return False, (
        f"The chains have not mixed: {evidence}; R-hat ≤ {_MAX_R_HAT} and ESS ≥ {_MIN_ESS} are required. "
        "Do not rely on these draws; raise run.iterations (--resume continues) or algorithm.burn_in."
    )


def _list_caveats(draws: Draws, stats: dict[str, Any], reference: Draws | None) -> Iterator[str]:
    if (temperature := stats["temperature"] or 0) > _MAX_TEMPERATURE:
        yield (
            f"The draws are too wide: their variance is about {temperature:,.1f} times the posterior's; "
            + ("" if stats["mixed"] else "unless the chains are still in burn-in, ")
            + "lower algorithm.step, or use larger minibatches, a finer quantizer or qlsd-plus."
        )
    if stats["mixed"] and stats["chains"] == 1:
        yield "With one chain, R-hat only compares its two halves; run.repeats: 4 is a stronger check."
    if draws.status == "degraded":
        yield "Part of the run was lost; after an agent fails, draws depend only on the other agents' data."
    if draws.status == "failed":
        yield "The run failed, so its last draws may be invalid."
    for run in filter(None, (draws, reference)):
        if run.target_error:
            yield f"Statistics that need the data of '{run.name}' are omitted: {run.target_error}."
        elif run.target and (paths := run.target.modified_files):
            yield f"{format_list(paths)} is newer than the run; scores assume it is unchanged."
    if reference:
        config, other = draws.posterior_config, reference.posterior_config
        if differing := [f"problem.{key}" for key in config | other if config.get(key) != other.get(key)]:
            yield f"The reference may sample another posterior: it differs in {format_list(differing)}."
