"""Computes R-hat and the effective sample size (ESS) with ArviZ, an optional dependency."""

import math
from importlib.util import find_spec
from types import ModuleType

import numpy as np

from qnet.core.arrays import Floats, Ints
from qnet.core.errors import InputError
from qnet.results.posterior.draws import Draws, get_spaced_indices

MIN_CHAIN_LENGTH = 8  # ArviZ needs four draws in each half of a chain
_MAX_PARAMETERS = 100
_MAX_VALUES = 4e6  # chains × draws × parameters passed to ArviZ


def import_arviz() -> ModuleType:
    if find_spec("arviz") is None:
        raise InputError("this needs ArviZ; install it with: pip install 'qnet-mpi[arviz]'")
    import arviz

    return arviz


def compute_convergence(draws: Draws) -> dict[str, float | None]:
    """The largest rank-normalised R-hat and the smallest bulk ESS, over the parameters that are checked."""
    values = draws.values
    if values.shape[1] < MIN_CHAIN_LENGTH or not draws.is_markov_chain or find_spec("arviz") is None:
        return {"r_hat": None, "ess": None, "parameters_checked": 0}
    arviz, parameters = import_arviz(), select_parameters(values, int(_MAX_VALUES / values[:, :, 0].size))
    series = [np.asarray(values[:, :, parameter], float) for parameter in parameters]
    with np.errstate(all="ignore"):
        ess = np.min([arviz.ess(chains) for chains in series])
        # The potential U reveals a drift that is too small in each parameter to be detected there.
        if draws.potentials is not None and draws.potentials.shape[1] >= MIN_CHAIN_LENGTH:
            series.append(draws.potentials)
        r_hat = np.max([arviz.rhat(x if len(x) > 1 else _split_chains(x)) for x in series])
    if not math.isfinite(r_hat) or not np.ptp(series[0], axis=1).all():  # a chain is constant
        return {"r_hat": None, "ess": 0.0, "parameters_checked": len(parameters)}
    return {"r_hat": float(r_hat), "ess": float(ess), "parameters_checked": len(parameters)}


def select_parameters(values: Floats, max_count: int) -> Ints:
    """Indices to check: half with the highest between- to within-chain variance, then half evenly spaced."""
    half_count = max(2, min(max_count, _MAX_PARAMETERS) // 2)
    length = values.shape[1]
    chains = _split_chains(values[:, get_spaced_indices(length, 400)]) if length > 1 else values
    with np.errstate(all="ignore"):
        variance_ratios = chains.mean(axis=1).var(axis=0) / chains.var(axis=1).mean(axis=0)
    order = np.argsort(-np.nan_to_num(variance_ratios, nan=np.inf))
    remaining = np.sort(order[half_count:])
    return np.concatenate([order[:half_count], remaining[get_spaced_indices(len(remaining), half_count)]])


def _split_chains(chains: Floats) -> Floats:
    half_length = chains.shape[1] // 2
    return np.concatenate([chains[:, :half_length], chains[:, -half_length:]])
