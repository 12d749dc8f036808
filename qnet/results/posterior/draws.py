"""A sampler's draws, with their potentials, temperature and predictions, each computed once."""

from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np

from qnet.core.arrays import Floats, Ints
from qnet.core.errors import InputError
from qnet.results.posterior.target import TargetDistribution
from qnet.results.recording import Recording

_MULTIPLICATION_BUDGET = 2e10  # for one statistic: a few seconds
_MIN_DRAWS, _MAX_DRAWS = 100, 10_000  # bounds on the draws evaluated, which override the budget
_NON_POSTERIOR_KEYS = ("batch", "split", "threads")  # keys of `problem` that do not change the posterior
_BIN_COUNT = 10  # of confidence, for the calibration error
_cache: WeakKeyDictionary[Recording, dict[bool, Draws]] = WeakKeyDictionary()


def get_spaced_indices(length: int, max_count: int) -> Ints:
    """At most `max_count` evenly spaced indices below `length`, including the last."""
    return np.arange(length - 1, -1, -max(1, -(-length // max_count)))[::-1]


def get_draws(result: Recording, run_code: bool = False) -> Draws:
    """The cached `Draws` of `result`."""
    by_run_code = _cache.setdefault(result, {})
    if run_code not in by_run_code:
        by_run_code[run_code] = Draws(result, run_code)
    return by_run_code[run_code]


class Predictions:
    """The class `probabilities` (rows × classes) and true `labels` of the held-out rows."""

    def __init__(self, probabilities: Floats, labels: Ints) -> None:
        self.probabilities, self.labels, self.classes = probabilities, labels, probabilities.argmax(axis=1)
        # Rows are binned by confidence, the largest class probability. Empty bins are omitted.
        confidences = probabilities.max(axis=1)
        bins = np.minimum(confidences * _BIN_COUNT, _BIN_COUNT - 1).astype(int)
        _, bins, self.bin_counts = np.unique(bins, return_inverse=True, return_counts=True)
        self.bin_confidences = np.bincount(bins, confidences) / self.bin_counts
        accuracies = np.bincount(bins, self.classes == labels) / self.bin_counts
        self.bin_gaps = accuracies - self.bin_confidences
        self.accuracy = float(np.average(accuracies, weights=self.bin_counts))
        self.calibration_error = float(np.average(np.abs(self.bin_gaps), weights=self.bin_counts))


class Draws:
    def __init__(self, result: Recording, run_code: bool) -> None:
        if not result.is_sampler:
            raise InputError(f"{result.path} is not a sampler's run, so it has no draws")
        self.values, self.name, self.status = result.samples, result.name, result.status
        self.is_markov_chain: bool = result.experiment["algorithm"]["kind"] != "fedbe"
        problem = result.experiment["problem"]
        self.posterior_config = {key: problem[key] for key in problem if key not in _NON_POSTERIOR_KEYS}
        self.target: TargetDistribution | None = None
        self.target_error = ""  # why `target` could not be built
        try:
            self.target = TargetDistribution(result, run_code) if self.values.size else None
        except InputError as error:
            self.target_error = str(error)

    def get_reference_draws(self, reference: Recording, run_code: bool) -> Draws:
        """The draws of `reference`. Raises InputError if there are none, or if their dimension differs."""
        draws = get_draws(reference, run_code)
        if not draws.values.size:
            raise InputError(f"the reference {reference.path} has no draws; run it past algorithm.burn_in")
        if draws.values.shape[2] != self.values.shape[2]:
            raise InputError(
                f"the reference {reference.path} has {draws.values.shape[2]} parameters and '{self.name}' "
                f"has {self.values.shape[2]}; give a run on the same problem"
            )
        return draws

    @cached_property
    def potentials(self) -> Floats | None:
        """The negative log-posterior U, as chains × subsampled draws."""
        if self.target is None:
            return None
        chains = self._subsample_chains(self.target.row_count, _MAX_DRAWS)
        return np.stack([self.target.compute_potentials(chain) for chain in chains])

    @cached_property
    def temperature(self) -> float | None:
        """E (θ − Eθ)·∇U / dim, which is 1 under the posterior. On a Gaussian it is the ratio of variances."""
        if self.target is None or not self.is_markov_chain:
            return None
        max_draws = _MAX_DRAWS // self.values.shape[2] + _MIN_DRAWS
        theta = np.concatenate(self._subsample_chains(10 * self.target.row_count, max_draws))
        deviations = theta - theta.mean(axis=0)
        return float(np.mean(deviations * self.target.compute_gradients(theta), dtype=float))

    @cached_property
    def predictions(self) -> Predictions | None:
        """The posterior predictive class probabilities of the held-out rows, if there are any."""
        if self.target is None or (labels := self.target.labels) is None:
            return None
        chains = self._subsample_chains(len(labels), _MAX_DRAWS // 5)
        return Predictions(self.target.predict_probabilities(chains), labels)

    def _subsample_chains(self, row_count: int, max_draws: int) -> Floats:
        """Evenly spaced draws of each chain, as many as the budget can evaluate on `row_count` rows."""
        chain_count, length, dim = self.values.shape
        count = int(min(max(_MULTIPLICATION_BUDGET / (row_count * (dim + 50) + 1), _MIN_DRAWS), max_draws))
        return self.values[:, get_spaced_indices(length, max(1, count // chain_count))]
