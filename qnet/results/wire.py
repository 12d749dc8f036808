"""Estimates the bytes on an Ethernet link when MPI runs over TCP."""

import numpy as np

from qnet.core.arrays import Ints

_MPI_HEADER_BYTES = 22  # Open MPI's, before each message
_FRAME_HEADER_BYTES = 66  # Ethernet, IPv4, and TCP with timestamps
_MAX_SEGMENT_BYTES = 1448  # at an MTU of 1,500
_ACKS_PER_FRAME = 0.12  # measured on the test bed: 0.01 for synchronised ranks, 0.35 on oversubscribed cores


def estimate_wire_bytes(message_counts: Ints, payload_bytes: Ints) -> int:
    """The total over links or ranks, with one entry each. Every message is assumed to have the mean size."""
    stream_bytes = payload_bytes + _MPI_HEADER_BYTES * message_counts
    frame_counts = message_counts * np.ceil(stream_bytes / np.maximum(message_counts, 1) / _MAX_SEGMENT_BYTES)
    return round(float(np.sum(stream_bytes + frame_counts * _FRAME_HEADER_BYTES * (1 + _ACKS_PER_FRAME))))
