"""End-to-end sampler runs: rank independence, resuming, traffic counts, defaults and input errors."""

import numpy as np
import pytest

import qnet
from qnet.core.errors import InputError, RunError
from tests.launching import run_on_ranks
from tests.sampling.support import (
    CLIENT_COUNT,
    DIM,
    POSTERIOR_MEAN,
    PRECISION,
    X,
    assert_mean,
    build_classifier_config,
    build_gaussian_config,
    sum_traffic_by_direction,
)

QSGD = {"kind": "qsgd", "levels": 4}
SAMPLER_CASES = {
    "qlsd": {"algorithm": {"kind": "qlsd"}},
    "partial": {"algorithm": {"kind": "qlsd", "participation": 0.3}},
    "star": {"algorithm": {"kind": "qlsd-star", "participation": 0.5}},
    "star both ways": {"algorithm": {"kind": "qlsd-star", "downlink": "quantized"}},
    "plus": {"algorithm": {"kind": "qlsd-plus", "refresh": 7}},
    "replay": {
        "algorithm": {"kind": "qlsd-plus", "refresh": 7, "participation": 0.3, "downlink": "quantized"}
    },
    "langevin": {"algorithm": {"kind": "langevin"}, "graph.kind": "ring", "outages.probability": 0.3},
    "hmc": {"algorithm": {"kind": "hmc", "leaps": 3, "tuning": 25}},
    "sgld": {"algorithm": {"kind": "sgld"}},
    "dg-sgld": {"algorithm": {"kind": "dg-sgld", "local_steps": 3}},
    "fsgld": {"algorithm": {"kind": "fsgld", "local_steps": 3, "fit_steps": 10}, "quantizer": None},
    "fedbe": {"algorithm": {"kind": "fedbe", "models": 2, "distil_steps": 2}},
    "mixtures": {"algorithm": {"kind": "fedbe", "models": 2, "ensemble": "dirichlet"}, "quantizer": None},
}


def build_all_samplers_config(iterations=40):
    config = build_classifier_config({"thin": 2}, QSGD, iterations, repeats=3, batch=8, unlabelled=20)
    return config | {"graph": {"kind": "star", "agents": 5}, "code": "adaptive", "cases": SAMPLER_CASES}


@pytest.fixture(scope="module")
def single_process_results(tmp_path_factory):
    return qnet.run(build_all_samplers_config(), tmp_path_factory.mktemp("single-process") / "out")


def assert_identical_results(results, expected):
    for name, result in expected.items():
        assert result.samples.size
        np.testing.assert_array_equal(results[name].samples, result.samples, name)
        np.testing.assert_array_equal(results[name].estimates, result.estimates, name)
        np.testing.assert_array_equal(results[name].link_traffic, result.link_traffic, name)


@pytest.mark.mpi
@pytest.mark.parametrize(("rank_count", "arguments"), [(5, ()), (4, ("--groups", "2"))])
def test_draws_and_traffic_are_independent_of_rank_count(
    single_process_results, tmp_path, rank_count, arguments
):
    results = run_on_ranks(rank_count, build_all_samplers_config(), tmp_path / "out", *arguments)
    assert_identical_results(results, single_process_results)


@pytest.mark.mpi
def test_samplers_resume_exactly_at_another_rank_count(single_process_results, tmp_path):
    qnet.run(build_all_samplers_config(1), tmp_path / "out")
    run_on_ranks(3, build_all_samplers_config(17), tmp_path / "out", "--resume")
    results = qnet.run(build_all_samplers_config(), tmp_path / "out", resume=True)
    assert_identical_results(results, single_process_results)


def test_samplers_resume_exactly_with_float32_torch_model(tmp_path):
    pytest.importorskip("torch")
    config = build_all_samplers_config(6) | {"sweep": {"algorithm.step": [1e-4]}}
    config["problem"] |= {"kind": "torch", "hidden": [3]}
    config["cases"] = SAMPLER_CASES | {"dg-sgld": {"algorithm": {"kind": "dg-sgld", "rho": 0.01}}}
    qnet.run(config, tmp_path / "resumed", overrides={"run.iterations": 3})
    results = qnet.run(config, tmp_path / "resumed", resume=True)
    assert_identical_results(results, qnet.run(config, tmp_path / "uninterrupted"))


def test_burn_in_and_thinning_select_draws_from_same_chain(run_experiment):
    def draw_samples(**options):
        config = build_gaussian_config({"kind": "qlsd", **options}, iterations=30, repeats=2)
        return run_experiment(config).samples

    chain = draw_samples(burn_in=0)
    assert chain.shape == (2, 30, DIM)
    np.testing.assert_array_equal(draw_samples(burn_in=10, thin=4), chain[:, 13::4])
    np.testing.assert_array_equal(draw_samples(burn_in=None), chain[:, 15:])
    assert draw_samples(burn_in=30).shape == (2, 0, DIM)


def test_uplink_and_downlink_traffic_is_counted(run_experiment):
    def measure_traffic(kind, quantizer):
        config = build_gaussian_config({"kind": kind}, quantizer, iterations=50, repeats=2)
        return sum_traffic_by_direction(run_experiment(config))

    round_count, float32 = 50 * 2, {"kind": "none", "precision": "float32"}
    message_count = round_count * CLIENT_COUNT  # in each direction
    float32_exchange = np.array([[1, 1], [4 * DIM, 4 * DIM]])  # the traffic of one vector in each direction
    assert (measure_traffic("qlsd", float32) == message_count * float32_exchange).all()
    assert (measure_traffic("qlsd", "none")[1] == message_count * 8 * DIM).all()
    assert measure_traffic("qlsd", QSGD)[1, 1] == message_count * 4 * DIM
    assert (measure_traffic("dg-sgld", None) == message_count * float32_exchange).all()
    assert (measure_traffic("fsgld", None) == (round_count + 2 * 2 * CLIENT_COUNT) * float32_exchange).all()
    fedbe_bytes = message_count * 4 * DIM + np.array([2 * CLIENT_COUNT * 4, 0])
    assert (measure_traffic("fedbe", None)[1] == fedbe_bytes).all()
    assert not measure_traffic("hmc", QSGD).any()
    total_rounds = measure_traffic("qlsd-star", float32) / (CLIENT_COUNT * float32_exchange)
    mode_search_rounds = total_rounds - round_count
    assert 2 * 2 <= mode_search_rounds.min() == mode_search_rounds.max() <= 2 * 5


def test_inactive_client_receives_latest_theta_or_all_missed_messages(run_experiment):
    def measure_message_rates(downlink):
        algorithm = {"kind": "qlsd-plus", "participation": 0.25, "downlink": downlink}
        result = run_experiment(build_gaussian_config(algorithm, iterations=400))
        message_rates = sum_traffic_by_direction(result)[0] / (400 * 64 * CLIENT_COUNT)
        return message_rates, result.summary()["catch_up_bytes"]

    standard_error = (0.25 * 0.75 / (400 * 64 * CLIENT_COUNT)) ** 0.5
    message_rates, catch_up_bytes = measure_message_rates("full")
    assert np.abs(message_rates - 0.25).max() < 5 * standard_error and catch_up_bytes == 0
    (uplink_rate, downlink_rate), catch_up_bytes = measure_message_rates("quantized")
    assert uplink_rate == message_rates[0] and catch_up_bytes > 0
    # The number of messages still pending for a client at the end has mean 3 and variance 12.
    assert downlink_rate == pytest.approx(1 - 3 / 400, abs=5 * 12**0.5 / 400 / (64 * CLIENT_COUNT) ** 0.5)


def test_centralized_baseline_is_scored_only_at_agent_0(run_experiment):
    centralized, federated = (
        run_experiment(build_classifier_config({"kind": kind, "step": 1e-3}, "none"))
        for kind in ("sgld", "qlsd")
    )
    assert centralized.summary()["test_loss"] == pytest.approx(federated.summary()["test_loss"])


def test_qlsd_star_starts_at_posterior_mode(run_experiment):
    config = build_classifier_config({"kind": "qlsd-star", "burn_in": 0, "step": 1e-8}, iterations=1)
    first_draw = run_experiment(config).samples[0, 0]
    draws = run_experiment(build_classifier_config({"kind": "hmc"}, iterations=400)).samples
    assert (np.abs(first_draw - np.median(draws, axis=(0, 1))) < 0.5 * draws.std(axis=(0, 1))).all()


def test_qlsd_star_is_unbiased_with_truncated_mode_search(run_experiment):
    config = build_gaussian_config({"kind": "qlsd-star", "mode_rounds": 1, "step": 0.2 / PRECISION}, QSGD)
    assert_mean(run_experiment(config).samples.mean(axis=1), POSTERIOR_MEAN)


@pytest.mark.parametrize("kind", ["qlsd", "qlsd-star", "qlsd-plus", "sgld", "fsgld"])
def test_defaults_sample_posterior_with_mean_far_from_zero(run_experiment, kind):
    config = build_gaussian_config({"kind": kind}, x=X + 1e7, iterations=2400, repeats=32)
    config["problem"]["prior_precision"] = 0
    samples = run_experiment(config).samples
    assert_mean(samples.mean(axis=1), X.mean(axis=0) + 1e7)
    variances = np.square(samples - X.mean(axis=0) - 1e7).mean(axis=(1, 2)) * len(X)
    # The default step inflates the variance by 2.6%, and quantization by 1%.
    assert abs(variances.mean() - 1) < 0.04 + 4 * variances.std() / 32**0.5


@pytest.mark.parametrize(
    ("algorithm", "quantizer"),
    [
        ({"kind": "qlsd", "step": 2.002 / PRECISION}, "none"),  # grows by a factor of only 1.5 over the run
        ({"kind": "qlsd-star", "step": 2.05 / PRECISION}, None),
        ({"kind": "qlsd-plus", "step": 1.5 / PRECISION, "participation": 0.3}, QSGD),
        ({"kind": "qlsd", "step": 1e3, "downlink": "quantized"}, QSGD),
        ({"kind": "sgld", "step": 2.002 / PRECISION}, None),
        ({"kind": "hmc", "step": 1}, None),
        ({"kind": "langevin", "step": 0.1}, None),
        ({"kind": "dg-sgld", "step": 0.016, "rho": 0.01}, None),
        ({"kind": "fsgld", "step": 2.01 / PRECISION, "fit_steps": 4}, None),
        ({"kind": "fedbe", "step": 2.01}, None),
    ],
)
def test_unstable_chain_raises_error_that_names_step(run_experiment, algorithm, quantizer):
    with pytest.raises(RunError, match=r"algorithm\.step"):
        run_experiment(build_gaussian_config(algorithm, quantizer, iterations=200, repeats=2))


def test_oscillating_chain_raises_error_without_overflow(run_experiment):
    algorithm = {"kind": "qlsd", "step": 5, "burn_in": 0}
    with pytest.raises(RunError, match=r"algorithm\.step"):
        run_experiment(build_classifier_config(algorithm, iterations=300, prior_precision=0.3))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"graph.kind": "ring"}, "needs a star"),
        ({"graph": {"edges": [[0, 1], [1, 2], [1, 3], [1, 4]]}}, "agent 1, which is the server"),
        ({"quantizer": "sign"}, "biased"),
        ({"outages.probability": 0.1}, "participation"),
        ({"problem": {"kind": "regression"}}, "no posterior"),
        ({"algorithm.participation": 0}, "participation"),
        ({"algorithm": {"kind": "fedbe", "distil_steps": 3}}, "unlabelled"),
    ],
)
def test_unsupported_configuration_is_rejected(run_experiment, overrides, message):
    with pytest.raises(InputError, match=message):
        run_experiment(build_gaussian_config({"kind": "qlsd"}), **overrides)


def test_server_without_clients_is_rejected(tmp_path):
    config = {"graph": {"kind": "star", "agents": 1}, "algorithm": "qlsd"}
    with pytest.raises(qnet.InputError, match="needs a server and a client"):
        qnet.run(config | {"problem": {"kind": "gaussian", "data": {"x": [[1], [2]]}}}, tmp_path)


@pytest.mark.parametrize("algorithm", ["qlsd", "qlsd-star", "langevin", "hmc", "sgld", "dg-sgld", "fsgld"])
def test_default_step_uses_prior_when_data_have_no_curvature(algorithm, tmp_path):
    problem = {"kind": "least-squares", "data": {"x": np.zeros((4, 2)), "y": np.ones(4)}}
    config = {"graph": {"kind": "star", "agents": 3}, "algorithm": algorithm, "problem": problem}
    with pytest.raises(qnet.InputError, match="give prior_precision"):
        qnet.run(config | {"algorithm": "qlsd"}, tmp_path)
    assert 0.5 < qnet.run(config, tmp_path, overrides={"problem.prior_precision": 1}).samples.std() < 2
