"""Ridge regression with many outputs, whose gradient is costly and whose optimum has a closed form."""

import numpy as np

FEATURE_COUNT, OUTPUT_COUNT, RIDGE = 1000, 200, 0.2


class RidgeProblem:
    """Each agent has `row_count` rows of its own. With fewer than FEATURE_COUNT, it cannot learn alone."""

    dim = FEATURE_COUNT * OUTPUT_COUNT

    def __init__(self, agents: int, row_count: int) -> None:
        rng = np.random.default_rng(7)
        self._x = rng.normal(size=(agents, row_count, FEATURE_COUNT))
        self._y = rng.normal(size=(agents, row_count, OUTPUT_COUNT))
        x, y = np.concatenate(self._x), np.concatenate(self._y)
        self.optimum = np.linalg.solve(x.T @ x + len(x) * RIDGE * np.eye(FEATURE_COUNT), x.T @ y).ravel()

    def gradient(self, w: np.ndarray, agent: int) -> np.ndarray:
        x, weights = self._x[agent], w.reshape(FEATURE_COUNT, OUTPUT_COUNT)
        return (x.T @ ((x @ weights - self._y[agent]) / len(x)) + RIDGE * weights).ravel()
