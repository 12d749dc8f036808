"""Tests `VectorQuantizer` and the entry point for third-party quantizers."""

import numpy as np
import pytest

from qnet.core.errors import RunError
from qnet.quantizers.vector import quantize
from tests.quantizers.support import Ternary, resolve_quantizer

PLUGIN_SOURCE = """
import numpy as np
from qnet.quantizers.plugin import VectorQuantizer

class Shifted(VectorQuantizer):
    kind: str = "shifted"
    width: float = 1.0

    def bounds(self, dim):
        return 0.0, dim * self.width**2 / 12

    def quantize(self, x, rng):
        return np.rint(x / self.width + rng.normal(0, 100, len(x))), []

    def rebuild(self, integers, scales, dim, rng):
        return (integers - rng.normal(0, 100, dim)) * self.width
"""


def test_entry_point_registers_quantizer_with_shared_rng(tmp_path, monkeypatch):
    (tmp_path / "outside_quantizer.py").write_text(PLUGIN_SOURCE)
    dist_info = tmp_path / "outside_quantizer-1.0.dist-info"
    dist_info.mkdir()
    (dist_info / "METADATA").write_text("Metadata-Version: 2.1\nName: outside-quantizer\nVersion: 1.0\n")
    (dist_info / "entry_points.txt").write_text("[qnet.quantizers]\nshifted = outside_quantizer:Shifted\n")
    monkeypatch.syspath_prepend(tmp_path)

    x, spec = np.linspace(-1, 2, 50), {"kind": "shifted", "width": 0.01}
    assert 0 < abs(quantize(x, spec).values - x).max() <= 0.005
    sparse = {"kind": "top-k", "k": 3, "then": spec}
    assert np.flatnonzero(quantize(x, sparse).values).tolist() == [47, 48, 49]
    assert resolve_quantizer(sparse).dump_config() == sparse


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (([1], [1]), "1 integers where 2"),
        (([1, 1], []), "0 scales where 1"),
        (([0.5, 1], [1]), "fractions as integers"),
    ],
)
def test_invalid_result_raises_run_error(result, message):
    class Faulty(Ternary):
        def quantize(self, x, rng):
            return result

    with pytest.raises(RunError, match=message):
        quantize([1.0, 2.0], Faulty())
