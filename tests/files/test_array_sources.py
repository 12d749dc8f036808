"""Validation and reading of array sources: inline values, tables and .npy files."""

import numpy as np
import pytest
from pydantic import ValidationError

from qnet.core.errors import InputError
from qnet.core.kinds import Settings
from qnet.files.arrays import ArraySource, read_array
from qnet.files.by_agent import read_rows

VALUES = np.random.default_rng(1).standard_normal((4, 3))


class ArraySettings(Settings):
    values: ArraySource


def test_all_sources_yield_identical_values(tmp_path):
    np.save(tmp_path / "a.npy", VALUES)
    np.savetxt(tmp_path / "commas.csv", VALUES, "%.17g", ",")
    np.savetxt(tmp_path / "aligned.csv", VALUES, "%30.17g")
    np.savetxt(tmp_path / "headed.csv", VALUES, "%.17g", ";", header="a;b;c", comments="")
    for source in (VALUES, VALUES.tolist(), "a.npy", "commas.csv", "aligned.csv", tmp_path / "headed.csv"):
        settings = ArraySettings.model_validate({"values": source}, context={"directory": tmp_path})
        assert ArraySettings.model_validate(settings.dump_config()) == settings
        assert np.array_equal(read_array(settings.values, "values"), VALUES)


def test_single_column_is_read_as_vector(tmp_path):
    (tmp_path / "a.csv").write_text("1\n2\n")
    assert read_array(str(tmp_path / "a.csv"), "values").tolist() == [1, 2]


def test_ragged_rows_are_accepted_by_read_rows_only():
    assert [row.tolist() for row in read_rows([[1, 2], [3], 4], "values", list("abc"))] == [[1, 2], [3], [4]]
    with pytest.raises(InputError, match="values: the rows differ in length"):
        read_array([[1, 2], [3]], "values")


@pytest.mark.parametrize("value", [True, None, [], [1, "a"], [float("nan")], [10**400], [[[[1]]]], {"a": 1}])
def test_invalid_inline_value_is_rejected(value):
    with pytest.raises(ValidationError) as error_info:
        ArraySettings(values=value)
    assert error_info.value.error_count() == 1


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.array([{}], object), "Python objects"),
        (np.array([1j]), "save real numbers"),
        (np.array([[1, np.nan]]), r"index \[0, 1\]"),
    ],
)
def test_invalid_npy_error_names_cause(tmp_path, array, message):
    np.save(tmp_path / "a.npy", array)
    with pytest.raises(InputError, match=message):
        read_array(str(tmp_path / "a.npy"), "values")


def test_missing_file_error_names_key(tmp_path):
    with pytest.raises(InputError, match=r"problem\.values: .*a\.csv does not exist"):
        read_array(str(tmp_path / "a.csv"), "problem.values")
