"""Plans `quantizer.max_message_bytes`: how many components a message holds, and the gains for that."""

from bisect import bisect_left
from dataclasses import replace
from typing import Any, cast

import numpy as np
from scipy.special import ndtri

from qnet.algorithms.base import Algorithm, PlanningContext, Resolution
from qnet.codes.base import Code
from qnet.codes.bitstream import encode
from qnet.core.errors import InputError
from qnet.core.randomness import derive_keys, draw_uniforms
from qnet.optimizers.base import Optimizer
from qnet.quantizers.base import Quantizer
from qnet.quantizers.capped import Capped
from qnet.quantizers.spaced import Spaced

_HEADER_BYTES = 3  # of a message that restates its spacing, as the first one does
_SAMPLE_SIZE = 4000  # the most integers that are encoded to measure a code
_FILL_FRACTION = 0.95  # of the cap that a message of the mean size takes, so that few need a second pass
_NOMINAL_STEP = 0.01  # fills in `omega: paper`, on which the integers' root mean square does not depend


def resolve_with_cap(
    algorithm: Algorithm,
    context: PlanningContext,
    quantizer: Quantizer,
    optimizer: Optimizer | None,
    code: Code,
) -> Resolution[Any]:
    """`algorithm.resolve_defaults`, with gains that suit the fraction of a vector that a message holds."""
    if algorithm.samples:
        raise InputError(
            f"quantizer.max_message_bytes: '{algorithm.kind}' would lose what does not fit, which biases its "
            "draws; leave this out, and shorten its messages with rand-k or qsgd"
        )
    spaced, reasons = cast(Spaced, quantizer), {}
    if algorithm.kind == "auto" and not (context.problem.has_gradient or context.graph.directed):
        algorithm = Algorithm.model_validate(algorithm.dump_config() | {"kind": "choco"})  # not diffusion
        reasons["algorithm.kind"] = "keeps the part of the caller's steps that does not fit in a message"
    if (
        count := _choose_component_count(spaced, code, context.dim)
    ) < context.dim and not spaced.max_components:
        spaced = spaced.fill_defaults(max_components=count)
        reasons["quantizer.max_components"] = f"as many of {context.dim} as fit in {spaced.message_cap} bytes"
    resolution = algorithm.resolve_defaults(context, Capped.from_quantizer(spaced), optimizer)
    reasons |= {key.replace(".then.", "."): reason for key, reason in resolution.reasons.items()}
    return replace(resolution, quantizer=cast(Capped, resolution.quantizer).then, reasons=reasons)


def _choose_component_count(quantizer: Spaced, code: Code, dim: int) -> int:
    """The most with which a typical message fits, and a header does too if all integers are zero."""
    cap, rms = cast(int, quantizer.message_cap), quantizer.resolved(_NOMINAL_STEP, dim).setpoint.integer_rms
    normals = ndtri(draw_uniforms(derive_keys(0, "message cap", np.arange(_SAMPLE_SIZE)), 0))
    bytes_per_integer = encode(np.rint(rms * normals).astype(np.int64), code).nbytes / _SAMPLE_SIZE
    max_count = min(quantizer.max_components or max(int(_FILL_FRACTION * cap / bytes_per_integer), 1), dim)

    def count_min_bytes(count: int) -> int:
        size = min(count, _SAMPLE_SIZE)
        return _HEADER_BYTES + encode([0] * size, code).nbytes * count // size

    if count_min_bytes(max_count) <= cap:
        return max_count
    count = bisect_left(range(1, max_count + 1), True, key=lambda count: count_min_bytes(count) > cap)
    if count == 0:
        raise InputError(
            f"quantizer.max_message_bytes: {cap} cannot hold a {_HEADER_BYTES}-byte header and an integer "
            f"in the code '{code.kind}'; give at least {count_min_bytes(1)}"
        )
    if quantizer.max_components:
        raise InputError(f"quantizer.max_components: at most {count} fit in max_message_bytes={cap}")
    return count
