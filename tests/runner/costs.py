"""Custom problems for the runtime tests. All but the first inject a fault from inside `gradient`."""

import os
import signal
import time

import numpy as np


class DistinctInitialPoints:
    """Agent k starts at 10k and has its minimum at k."""

    dim = 7

    def initial(self, agent):
        return np.full(self.dim, 10.0 * agent)

    def gradient(self, w, agent):
        return w - agent


class Faulty:
    """Injects a fault when `faulty_agent` computes its gradient in `fault_iteration`.

    `what` is "raise", "sleep" (for 10 s) or the name of a signal, which the rank sends to itself.
    With a `marker` path, the fault creates that file and is skipped if it exists, so a resume succeeds.
    """

    dim = 3

    def __init__(self, what, faulty_agent=1, fault_iteration=50, marker=None):
        self.action, self.marker = what, marker
        self.faulty_agent, self.fault_iteration = faulty_agent, fault_iteration

    def gradient(self, w, agent, iteration):
        is_due = (agent, iteration) == (self.faulty_agent, self.fault_iteration)
        if is_due and not (self.marker and os.path.exists(self.marker)):
            if self.marker:
                open(self.marker, "w").close()
            if self.action == "raise":
                raise ZeroDivisionError("injected gradient error")
            if self.action == "sleep":
                time.sleep(10)
            else:
                os.kill(os.getpid(), getattr(signal, self.action))
        return w - agent


class ExplodingGradient:
    """Agent 0's gradient has magnitude 1e200 in `iteration`, which makes the run diverge."""

    def __init__(self, iteration, dim):
        self.iteration, self.dim = iteration, dim

    def gradient(self, w, agent, iteration):
        return w - (1e200 if (agent, iteration) == (0, self.iteration) else agent)


class KillThenInterrupt(Faulty):
    """Agent 1's rank gets SIGKILL in iteration 50; only agent 3's rank gets SIGUSR1, in iteration 2000."""

    def __init__(self):
        super().__init__("SIGKILL")

    def gradient(self, w, agent, iteration):
        if (agent, iteration) == (3, 2000):
            os.kill(os.getpid(), signal.SIGUSR1)
        return super().gradient(w, agent, iteration)
