"""Packs all messages for one peer rank, in one stage of a round, into one MPI message.

A bundle of one message is that message and nothing else. In a larger one, each message
follows its length in LEB128.
"""

from typing import TYPE_CHECKING, Any

import numpy as np

from qnet.comm.messages import MessageCodec, copy_bytes
from qnet.core.arrays import Bools, Bytes, Ints
from qnet.core.errors import RunError
from qnet.core.jit import bind_kernel, kernel

if TYPE_CHECKING:
    from qnet.comm.transport import Transport

MAX_BYTES = 2**31 - 1  # of one MPI message
_MAX_PREFIX_BYTES = 5  # of one length


class Bundle:
    def __init__(
        self, transport: Transport, codec: MessageCodec, peer: int, tag: int, row_indices: Ints
    ) -> None:
        self._transport, self._codec, self._tag = transport, codec, tag
        self.peer, self.row_indices = peer, row_indices
        self.is_selected = np.ones(len(row_indices), bool)  # the rows that are sent in this round
        self._max_bytes = int(codec.capacities[row_indices].sum()) + _MAX_PREFIX_BYTES * len(row_indices)
        self.capacity = min(self._max_bytes, MAX_BYTES)
        self._single_row = int(row_indices[0]) if len(row_indices) == 1 else None
        self.request: Any = None

    def _get_arrays(self) -> tuple[Bytes, Ints, Ints, Ints, Bools]:
        return self._codec.data, self._codec.begins, self._codec.ends, self.row_indices, self.is_selected


class Outgoing(Bundle):
    def bind_buffer(self) -> None:
        codec = self._codec
        self._begins, self._ends = codec.begins.data, codec.ends.data
        if self._single_row is None:
            packed = np.empty(self._max_bytes, np.uint8)
            self._pack_bundle = bind_kernel(_pack_bundle, *self._get_arrays(), packed)
        self._source = (packed if self._single_row is None else codec.data).data

    def start_transfer(self) -> None:
        row = self._single_row
        begin, end = (0, self._pack_bundle()) if row is None else (self._begins[row], self._ends[row])
        if end - begin > MAX_BYTES:
            raise RunError("a message is past MPI's limit of 2 GiB; use more ranks or fewer repeats")
        self.request = self._transport.start_send(self._source[begin:end], self.peer, self._tag)

    def finish_transfer(self) -> None:
        self._transport.wait_for_request(self.request, self.peer)


class Incoming(Bundle):
    def bind_buffer(self, offset: int) -> None:
        codec, self._offset = self._codec, offset
        self._buffer, self._ends = codec.data[offset : offset + self.capacity].data, codec.ends.data
        if self._single_row is None:
            self._unpack_bundle = bind_kernel(_unpack_bundle, *self._get_arrays(), offset, call_types=(int,))
        else:
            codec.begins[self._single_row] = offset

    def start_transfer(self) -> None:
        self.request = self._transport.start_receive(self._buffer, self.peer, self._tag)

    def finish_transfer(self) -> None:
        size = self._transport.wait_for_request(self.request, self.peer)
        if size is None:
            self._codec.send_rounds[self.row_indices] = -1
        elif self._single_row is not None:
            self._ends[self._single_row] = self._offset + size
        elif not self._unpack_bundle(size):
            raise RunError(f"cannot unpack the bundle from rank {self.peer}: byte_count={size}")


@kernel
def _pack_bundle(
    data: Bytes, begins: Ints, ends: Ints, row_indices: Ints, is_selected: Bools, packed: Bytes
) -> int:
    position = 0
    for index, row in enumerate(row_indices):
        if is_selected[index]:
            length = ends[row] - begins[row]
            while length >= 128:
                packed[position] = length & 127 | 128
                position, length = position + 1, length >> 7
            packed[position] = length
            position = copy_bytes(data[begins[row] : ends[row]], packed, position + 1)
    return position


@kernel
def _unpack_bundle(
    data: Bytes, begins: Ints, ends: Ints, row_indices: Ints, is_selected: Bools, position: int, size: int
) -> bool:
    end = position + size
    for index, row in enumerate(row_indices):
        if is_selected[index]:
            length, shift, byte = 0, 0, 128
            while byte >= 128:
                if position >= end or shift >= 7 * _MAX_PREFIX_BYTES:
                    return False
                byte = int(data[position])
                length, shift, position = length | (byte & 127) << shift, shift + 7, position + 1
            begins[row], ends[row] = position, position + length
            position += length
    return position == end
