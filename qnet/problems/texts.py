"""Serializes a list of strings per agent, such as its label or its file paths, for `Task.owned`."""

import json

import numpy as np

from qnet.core.arrays import Ragged, compute_offsets


def pack_texts(texts: list[list[str]]) -> Ragged:
    parts = [json.dumps(agent_texts).encode() for agent_texts in texts]
    return Ragged(np.frombuffer(b"".join(parts), np.uint8), compute_offsets([len(part) for part in parts]))


def unpack_texts(packed: Ragged) -> list[list[str]]:
    return [json.loads(packed.get_part(agent).tobytes()) for agent in range(len(packed.starts) - 1)]
