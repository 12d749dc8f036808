"""Raw tables whose rows are sorted by target among the agents, and their centralized solutions."""

import numpy as np
from scipy.special import expit
from sklearn.datasets import load_breast_cancer, load_diabetes


def load_sorted_table(name, agent_count):
    x, y = (
        load_diabetes(scaled=False, return_X_y=True)
        if name == "diabetes"
        else load_breast_cancer(return_X_y=True)
    )
    order = np.argsort(y, kind="stable")
    agents = (np.linspace(0, 1, len(y), endpoint=False) ** 2 * agent_count).astype(int)  # unequal row counts
    return {"x": x[order], "y": y[order], "agent": agents}


def solve_centrally(kind, data, ridge=0.0):
    """Minimise the pooled cost, with an intercept, by Newton's method on standardized columns."""
    x, y = np.column_stack([data["x"], np.ones(len(data["y"]))]), data["y"]
    scales = np.sqrt(np.mean(x**2, axis=0))
    z, penalty, v = x / scales, np.diag(ridge / scales**2), np.zeros(x.shape[1])
    for _ in range(30):
        means = expit(z @ v) if kind == "logistic" else z @ v
        slopes = means * (1 - means) if kind == "logistic" else 1.0
        v -= np.linalg.solve((z.T * slopes) @ z / len(y) + penalty, z.T @ (means - y) / len(y) + penalty @ v)
    return v / scales
