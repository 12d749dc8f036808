"""Serializes built-in values and arrays with MessagePack, for ledgers and plans. Nothing is ever pickled."""

from typing import Any

import msgpack
import numpy as np

from qnet.core.arrays import Array

_ARRAY = "__array__"
CHUNK_BYTES = 2**30  # MessagePack holds under 4 GiB in one value, and MPI under 2 GiB in one message
DETACHED_BYTES = 2**24


def split_bytes(array: Array) -> list[memoryview]:
    """Views of a C-contiguous array's bytes, of at most `CHUNK_BYTES` each."""
    data = array.reshape(-1).view(np.uint8).data
    return [data[start : start + CHUNK_BYTES] for start in range(0, len(data), CHUNK_BYTES)]


def pack_value(value: Any, detached: list[Array] | None = None) -> bytes:
    """With `detached`, arrays of `DETACHED_BYTES` or more are appended to it, and their data are left out."""

    def encode_object(item: Any) -> Any:
        if isinstance(item, np.generic):
            return item.item()
        if not isinstance(item, np.ndarray) or item.dtype.hasobject:
            raise TypeError(f"cannot store a {type(item).__name__}")
        fields = {_ARRAY: item.dtype.str, "shape": item.shape}
        if detached is not None and item.nbytes >= DETACHED_BYTES:
            detached.append(np.ascontiguousarray(item))
            return fields
        is_chunked = item.nbytes > CHUNK_BYTES
        return fields | {"data": split_bytes(np.ascontiguousarray(item)) if is_chunked else item.tobytes()}

    return msgpack.packb(value, default=encode_object)


def unpack_value(data: bytes | memoryview, detached: list[Array] | None = None) -> Any:
    """Arrays whose data were left out are allocated and appended to `detached`, for the caller to fill."""

    def decode_map(fields: dict[str, Any]) -> Any:
        if _ARRAY not in fields:
            return fields
        if detached is not None and "data" not in fields:
            detached.append(np.empty(fields["shape"], fields[_ARRAY]))
            return detached[-1]
        # A bytearray makes the array writable; Numba would compile anew for a read-only one.
        chunks = fields["data"] if isinstance(fields["data"], list) else [fields["data"]]
        return np.frombuffer(bytearray().join(chunks), fields[_ARRAY]).reshape(fields["shape"])

    return msgpack.unpackb(data, object_hook=decode_map)
