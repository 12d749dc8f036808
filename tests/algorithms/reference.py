"""Reference implementations of the recursions, on one dense vector of all agents' components."""

import numpy as np

from qnet.core.arrays import compute_offsets
from qnet.core.rows import Rows


class Reference:
    """One repeat of a plan. Gradients and Q, which have their own tests, are the package's."""

    def __init__(self, plan, repeat):
        self.plan, self.experiment, self.dims = plan, plan.experiment, plan.task.dims
        self.algorithm = self.experiment.algorithm
        self.rows = Rows(np.arange(len(self.dims)), np.array([repeat]), self.dims, self.experiment.run.seed)
        self.costs = self.experiment.problem.build_costs(plan.task, self.rows)
        self.first_moment = self.second_moment = 0

    def compute_gradient(self, w, iteration):
        gradient = self.rows.allocate_zeros()
        self.costs.bind_gradient(w, gradient)(iteration)
        return gradient

    def apply_quantizer(self, x, round_index, channel_index=0):
        rows = Rows(self.rows.agents, self.rows.repeats, self.dims, self.rows.seed, stream=channel_index)
        quantizer, values = self.experiment.quantizer, rows.allocate_zeros()
        symbols = quantizer.allocate_symbols(rows)
        symbols.send_rounds[:] = round_index
        assert quantizer.bind_quantize(x, symbols)() < 0
        quantizer.bind_rebuild(symbols, values, 1.0)()
        return values

    def build_matrix(self, round_index):
        plan = self.plan
        a = plan.constraint.weights.toarray()
        if outages := self.experiment.outages:
            is_open = outages.index_agents(plan.graph).bind_schedule(plan.graph.links, self.rows)(round_index)
            for k, other in plan.graph.links[~is_open[:, 0]]:
                a[k, k], a[k, other] = a[k, k] + a[k, other], 0
        return a if plan.constraint.blocks else np.kron(a, np.eye(self.dims[0]))

    def compute_step(self, i):
        schedule = self.algorithm.schedule or self.experiment.optimizer.schedule
        if schedule is None:
            return self.algorithm.step
        t = i / schedule.every
        divisor = {"constant": 1, "inverse": 1 + t, "inverse-sqrt": (1 + t) ** 0.5, "halving": 2 ** int(t)}
        return self.algorithm.step * min(1, (i + 1) / (schedule.warmup + 1)) / divisor[schedule.kind]

    def compute_update(self, g, w, i):
        optimizer = self.experiment.optimizer
        if optimizer.kind == "adamw":
            beta1, beta2 = optimizer.betas
            m = self.first_moment = beta1 * self.first_moment + (1 - beta1) * g
            v = self.second_moment = beta2 * self.second_moment + (1 - beta2) * g**2
            direction = m / (1 - beta1 ** (i + 1)) / (np.sqrt(v / (1 - beta2 ** (i + 1))) + optimizer.eps)
            return -self.compute_step(i) * (direction + optimizer.weight_decay * w)
        m = self.first_moment = optimizer.momentum * self.first_moment + g
        return -self.compute_step(i) * (g + optimizer.momentum * m if optimizer.nesterov else m)

    def apply_trigger(self, chi):
        rows = np.split(chi, compute_offsets(self.dims)[1:-1])
        return np.concatenate([row * (np.sqrt(np.mean(row**2)) >= self.algorithm.trigger) for row in rows])

    def run_beer(self):
        """The update of c is sent at the start of the next round, on channel 0."""
        gamma, kappa, steps = self.algorithm.mixing, self.algorithm.damping, self.algorithm.local_steps
        w, h, c = np.zeros((3, self.rows.size))
        v = g = self.compute_gradient(w, 0)
        for i in range(self.experiment.run.iterations):
            w = w + self.compute_update(v, w, i)
            round_index, ends_round = i // steps, (i + 1) % steps == 0
            if ends_round:
                if round_index:
                    c = c + kappa * self.apply_quantizer(v - c, round_index)
                    w = w + gamma * (self.build_matrix(round_index - 1) @ h - h)
                h = h + kappa * self.apply_quantizer(w - h, round_index, channel_index=1)
                v = v + gamma * (self.build_matrix(round_index) @ c - c)
            next_g = self.compute_gradient(w, i + 1)
            v, g = v + next_g - g, next_g
        return w

    def run_push_diging(self):
        """The update of c is sent as in `run_beer`."""
        gamma, kappa, steps = self.algorithm.mixing, self.algorithm.damping, self.algorithm.local_steps
        (x, phi, c), y = np.zeros((3, self.rows.size)), np.ones(self.rows.size)
        v = g = self.compute_gradient(x, 0)
        for i in range(self.experiment.run.iterations):
            x = x + self.compute_update(v, x / y, i)
            if (i + 1) % steps == 0:
                a = self.build_matrix(round_index := i // steps)
                c = c + kappa * self.apply_quantizer((v - c) * (round_index > 0), round_index)
                phi = phi + kappa * self.apply_quantizer(x - phi, round_index, channel_index=1)
                v, x, y = v + gamma * (a @ c - c), x + gamma * (a @ phi - phi), y + gamma * (a @ y - y)
            next_g = self.compute_gradient(x / y, i + 1)
            v, g = v + next_g - g, next_g
        return x / y

    def run_recursion(self):
        algorithm, kind = self.algorithm, self.algorithm.kind
        if kind == "push-diging":
            return self.run_push_diging()
        if kind == "beer":
            return self.run_beer()
        gamma, kappa, steps = algorithm.mixing, getattr(algorithm, "damping", 1), algorithm.local_steps
        w, phi, z, d = np.zeros((4, self.rows.size))
        y = np.ones(self.rows.size)
        for i in range(self.experiment.run.iterations):
            update = self.compute_update(self.compute_gradient(w / y, i), w / y, i)
            w = psi = w + update / (kappa if kind == "error-feedback" else 1) - d / steps
            if (i + 1) % steps:
                continue
            round_index = i // steps
            a = self.build_matrix(round_index)
            if kind in ("diffusion", "actc"):
                phi = phi + kappa * self.apply_quantizer(psi - phi, round_index)
                w = (1 - gamma) * phi + gamma * a @ phi
            elif kind == "error-feedback":
                chi = psi - phi + z
                delta = algorithm.gain * self.apply_quantizer(self.apply_trigger(chi), round_index)
                z, phi = chi - delta, phi + kappa * delta
                w = (1 - gamma) * phi + gamma * a @ phi
            elif kind == "exact-diffusion":
                q = self.apply_quantizer(psi - phi, round_index)
                e = gamma / 2 * (phi + q - a @ (phi + q))
                w, phi, d = psi - e, phi + kappa * q, d + algorithm.integral * e
            else:
                phi = phi + kappa * self.apply_quantizer(psi - phi, round_index)
                w = psi + gamma * (a @ phi - phi)
                if kind == "push-sum":
                    y = y + gamma * (a @ y - y)
        return w / y
