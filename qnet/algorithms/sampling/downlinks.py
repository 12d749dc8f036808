"""Two ways to take the Langevin step on the server's gradient G, and to give the clients the new θ.

Each returns a function of the round, to be called once the next round's participants are set.
`find_moving` maps a round to the repeats in which it takes a step; None means all, always.
"""

from collections.abc import Callable

import numpy as np

from qnet.algorithms.rowwise import bind_axpby
from qnet.algorithms.sampling.gradients import Potential
from qnet.algorithms.sampling.star import Star
from qnet.algorithms.sampling.steps import bind_langevin_step
from qnet.core.arrays import Bools, Floats
from qnet.quantizers.base import Quantizer

RepeatMask = Callable[[int], Bools] | None


def bind_full_downlink(
    star: Star,
    potential: Potential,
    total: Floats,
    step: float,
    find_moving: RepeatMask,
    quantizer: Quantizer,
) -> Callable[[int], None]:
    """The server steps, and sends θ."""
    is_moving, theta = np.ones(len(star.rows.repeats), bool), star.split_rows(potential.w)[0]
    take_step = bind_langevin_step(star.dim, star.server, theta, total, step, potential.prior, is_moving)
    broadcast_theta = star.bind_broadcast(potential.w, quantizer)

    def run_round(round_index: int) -> None:
        if find_moving:
            is_moving[:] = find_moving(round_index)
        take_step(round_index)
        broadcast_theta(round_index)

    return run_round


def bind_quantized_downlink(
    star: Star, potential: Potential, total: Floats, step: float, find_moving: RepeatMask
) -> Callable[[int], None]:
    """The server sends q = Q(G − m). All step on m + q with the same Z, and set m += αq.

    A client that missed rounds is first sent each missed q, and takes each of those steps.
    """
    context, dim = star.context, star.dim
    channel = context.open_channel("down", replays=find_moving is not None)
    theta, memory = context.declare_state("theta", channel.rows), context.declare_state("m", channel.rows)
    received, drift = channel.rows.allocate_zeros(), channel.rows.allocate_zeros()
    is_moving, (server_w, client_w) = np.ones(len(channel.rows), bool), star.split_rows(potential.w)
    subtract_memory = bind_axpby(dim, total, 1, memory, -1)
    take_step = bind_langevin_step(dim, channel.rows, theta, drift, step, potential.prior, is_moving)
    update_memory = bind_axpby(dim, memory, 1, received, context.quantizer.damping(dim), is_moving)
    update_clients = bind_axpby(dim, client_w, 0, theta, 1, star.split_rows(star.active)[1])

    def apply_message() -> None:
        if (round_index := int(channel.send_rounds.max())) >= 0:
            if find_moving:
                is_moving[:] = find_moving(round_index) & (channel.send_rounds >= 0)
            np.add(memory, received, out=drift)
            take_step(round_index)
            update_memory()
            received.fill(0)

    exchange = star.bind_exchange(channel, total, received, apply_message)

    def run_round(round_index: int) -> None:
        if round_index == 0:
            theta[:] = potential.w[: len(theta)]
        subtract_memory()
        if find_moving and len(total):
            total.reshape(-1, dim)[~find_moving(round_index)] = 0  # the shortest message, where it is unused
        exchange(round_index)
        update_clients()
        server_w[:] = theta[: len(server_w)]

    return run_round
