"""Implements `qnet.tune`: searches the schemes, confirms the best, and writes the tuned experiment."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, get_args

import optuna

from qnet.algorithms.gossip import Gossip
from qnet.comm.environment import get_launcher_size
from qnet.core.errors import InputError
from qnet.core.global_generators import preserve_generators
from qnet.experiment.cases import Case, expand_cases
from qnet.experiment.document import Document, Source
from qnet.experiment.validation import validate_case
from qnet.tuning.confirmation import Candidate, confirm_cheapest, evaluate_scheme
from qnet.tuning.message_search import MESSAGE_ALGORITHM, MessageSearch
from qnet.tuning.outcome import Tuning
from qnet.tuning.runner import Objective, Scheme, TrialRunner
from qnet.tuning.search import Search
from qnet.tuning.space import SearchSpace
from qnet.tuning.tolerance import Tolerance
from qnet.tuning.writing import check_output_path, write_tuning

_CODES = ("adaptive", "terminator", "elias", "fixed")  # the codes without required keys
_MIN_PAYLOAD_FRACTION = 0.1  # of the original's wire bytes; below it, no quantizer can save much of those


@preserve_generators()
def tune(
    experiment: Source,
    within: str,
    out: str | Path | None = None,
    *,
    objective: Objective = "payload",
    overrides: Mapping[str, Any] | None = None,
    trials: int = 150,
    max_local_steps: int | None = None,
    overwrite: bool = False,
    progress: Callable[[str], None] = lambda stage: None,
) -> Tuning:
    """Find the scheme with the fewest bytes that is at most `within` ("0.5dB", "2%") less accurate.

    `run.iterations` is not tuned, and `algorithm.step` only for the objective "wire" under a drifting
    optimum. With `out`, the tuned experiment is written there, and a plot beside it. `trials` is the
    number of trials that refine the results of the bisection.
    """
    tolerance = Tolerance.from_text(within)
    _check_options(objective, trials, max_local_steps)
    document, case = _load_experiment(experiment, overrides or {})
    if out is not None:
        check_output_path(Path(out), overwrite)
    runner = TrialRunner(document, case, tolerance)
    space = SearchSpace(runner, max_local_steps)
    search = Search(runner, space, objective, progress)
    search.scan_algorithms()
    searches_messages = objective == "wire" and MESSAGE_ALGORITHM in space.algorithms
    figures = runner.measure_scheme(runner.original, search.seed)
    if not (searches_messages and figures.payload < _MIN_PAYLOAD_FRACTION * figures.wire):
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        try:
            search.refine_quantizers(trials)
        finally:
            optuna.logging.set_verbosity(verbosity)
    if searches_messages:
        progress(f"{MESSAGE_ALGORITHM} on fewer links, with momentum and averaging")
        MessageSearch(runner, space, search).run_trials(trials)
    all_trials = search.trials

    progress("confirming on held-out seeds")
    original = evaluate_scheme(runner, runner.original)
    cheapest = confirm_cheapest(runner, objective, all_trials) or original
    uncompressed_trials = [trial for trial in all_trials if trial.is_uncompressed]
    uncompressed = confirm_cheapest(runner, objective, uncompressed_trials)

    def apply_best_code(scheme: Scheme) -> Candidate:
        """Codes are lossless, so without a cap the confirmed accuracy does not change."""
        codes = () if space.has_cap else _CODES
        schemes = [scheme, *(runner.resolve_scheme(scheme | {"code": code}) for code in codes)]
        best = min(schemes, key=lambda each: runner.measure_scheme(each, search.seed).get_bytes(objective))
        return evaluate_scheme(runner, best)

    candidates = [apply_best_code(candidate.scheme) for candidate in (cheapest, uncompressed) if candidate]
    tuned = min(original, *candidates, key=lambda candidate: candidate.figures.get_bytes(objective))
    tuning = Tuning(tolerance, objective, original, tuned, uncompressed, all_trials)
    if out is not None:
        write_tuning(tuning, runner.plan, Path(out))
    return tuning


def _check_options(objective: str, trials: int, max_local_steps: int | None) -> None:
    if objective not in get_args(Objective):
        raise InputError(f"--objective {objective}: choose payload or wire")
    if trials < 0 or (max_local_steps is not None and max_local_steps < 1):
        raise InputError("--trials must be 0 or more, and --max-local-steps 1 or more")
    if get_launcher_size() > 1:
        raise InputError("tuning runs in one process; start it without mpirun or srun")


def _load_experiment(source: Source, overrides: Mapping[str, Any]) -> tuple[Document, Case]:
    """Raises InputError unless `source` is a single case with a gradient-based learning algorithm."""
    document = Document.from_source(source)
    case, *other_cases = expand_cases(document, overrides)
    if other_cases:
        raise InputError(
            f"{document.name} has {1 + len(other_cases)} cases, and tuning takes one experiment; "
            "remove 'cases' and 'sweep', or give the experiment.yaml in the results of one case"
        )
    algorithm = validate_case(document, case).experiment.algorithm
    if algorithm.samples or not isinstance(algorithm, Gossip):
        cause = "is a sampler" if algorithm.samples else "does not take gradient steps"
        raise InputError(
            f"{document.locate_key(['algorithm'])}: algorithm: '{algorithm.kind}' {cause}, and tuning takes "
            "a learning algorithm such as diffusion; compare quantizers with a 'sweep' and `qnet report`"
        )
    return document, case
