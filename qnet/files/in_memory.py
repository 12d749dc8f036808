"""Wraps the large arrays and DataFrames of a Python experiment, which are stored as content-named files."""

import io
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, GetPydanticSchema, model_serializer
from pydantic.json_schema import SkipJsonSchema
from pydantic_core.core_schema import is_instance_schema

from qnet.core.checksums import compute_checksum

MAX_INLINE_SIZE = 10_000  # arrays with at most this many values are written inline in the stored experiment
STORED_NAME_PATTERN = re.compile(r"given-(?P<checksum>[0-9a-f]{16})\.(npy|parquet)")
NON_FILE_KEYS = ("options", "edges", "classes", "columns")  # keys that may be arrays, but never files


class InMemorySource(BaseModel):
    """A numeric array or a DataFrame. In the stored experiment it is replaced by its file name, `name`."""

    value: Any

    @classmethod
    def from_value(cls, value: Any) -> InMemorySource | None:
        """Wrap an array, tensor or pandas object. Returns None for other types and small numeric arrays."""
        if isinstance(value, InMemorySource):
            return value
        if hasattr(value, "detach") and hasattr(value, "numpy"):
            value = value.numpy(force=True)
        if isinstance(value, np.ndarray) and value.ndim and not np.ma.is_masked(value):
            if value.dtype.kind in "OU":
                return cls(value=_normalize_frame(value))
            is_large = value.dtype.kind in "biuf" and value.size > MAX_INLINE_SIZE
            return cls(value=np.asarray(value)) if is_large else None
        return cls(value=_normalize_frame(value)) if hasattr(value, "iloc") else None

    @property
    def is_table(self) -> bool:
        return not isinstance(self.value, np.ndarray)

    def __str__(self) -> str:
        return f"the {'DataFrame' if self.is_table else 'array'} of shape {self.value.shape}"

    def serialize(self) -> memoryview:
        # Writing Parquet has a high cost per column, so the bytes of a wide table are cached.
        is_wide = self.is_table and self.value.shape[1] > self.value.shape[0]
        return memoryview(self._cached_content) if is_wide else self._serialize_value()

    @cached_property
    def _cached_content(self) -> bytes:
        return bytes(self._serialize_value())

    def _serialize_value(self) -> memoryview:
        file = io.BytesIO()
        if self.is_table:
            self.value.to_parquet(file, compression=None, use_dictionary=False)
        else:
            np.save(file, np.ascontiguousarray(self.value))
        return file.getbuffer()

    def equals_file(self, path: Path) -> bool:
        """Whether the Parquet file at `path` has this table's labels and values, ignoring dtypes."""
        import pandas as pd

        frames = pd.read_parquet(io.BytesIO(self.serialize())), pd.read_parquet(path)
        try:
            pd.testing.assert_frame_equal(
                *frames, check_exact=True, check_dtype=False, check_index_type=False, check_column_type=False
            )
        except AssertionError:
            return False
        return True

    @cached_property
    def name(self) -> str:
        digest = compute_checksum(self.serialize())
        return f"given-{digest}.{'parquet' if self.is_table else 'npy'}"

    @model_serializer
    def _dump_name(self) -> str:
        return self.name


InMemoryValue = Annotated[
    InMemorySource, GetPydanticSchema(lambda *_: is_instance_schema(InMemorySource)), SkipJsonSchema()
]


def _normalize_frame(value: Any) -> Any:
    """Convert `value` to a DataFrame that Parquet can store: unique column names, one type per column."""
    import pandas as pd

    frame = pd.DataFrame(value).infer_objects()
    if any(isinstance(dtype, pd.SparseDtype) for dtype in frame.dtypes):
        frame = frame.apply(np.asarray)
    if any(dtype.kind == "c" for dtype in frame.dtypes):
        raise ValueError("a column contains complex numbers; split it into real and imaginary columns")
    frame = frame.set_axis(list(map(str, frame.columns)), axis=1)
    names = pd.Index([*frame.columns, *filter(None, frame.index.names)])
    if names.has_duplicates:
        raise ValueError(f"two columns are named '{names[names.duplicated()][0]}'; rename or drop one")
    if frame.index.dtype == object and frame.index.nlevels == 1:
        frame.index = frame.index.map(str)
    text_types = {name: "string" for name, dtype in frame.dtypes.items() if dtype == np.dtype(object)}
    return frame.astype(text_types) if text_types else frame  # astype copies each column separately


def _iterate_leaves(config: Any) -> Iterator[Any]:
    if isinstance(config, Mapping | BaseModel) and not isinstance(config, InMemorySource):
        for key, value in dict(config).items():
            yield from () if key in NON_FILE_KEYS else _iterate_leaves(value)
    else:
        yield config


def find_in_memory_sources(experiments: Iterable[Any]) -> list[list[InMemorySource]]:
    """Return each experiment's arrays and DataFrames. An object that several share is converted once."""
    leaves = [list(_iterate_leaves(config)) for config in experiments]
    distinct = {id(value): value for values in leaves for value in values}
    converted = {key: InMemorySource.from_value(value) for key, value in distinct.items()}
    return [[source for value in values if (source := converted[id(value)])] for values in leaves]
