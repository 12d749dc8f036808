"""Tests the disk cache of kernels that `compile_rule` generates."""

import os
import sys

from tests.launching import run_process

RULE_SOURCE = """
from qnet.quantizers.componentwise import compile_componentwise

@compile_componentwise
def fill_component(source, target, i, draw, parameters):
    target[i] = {value}
    return True
"""
PROGRAM = """
from qnet.core.rows import Rows
from qnet.quantizers.componentwise import bind_rule
from qnet.quantizers.sign import Sign
from user_rule import fill_component

rows = Rows.for_vector(1, "float64")
symbols = Sign().allocate_symbols(rows)
bind_rule(fill_component, rows.allocate_zeros(), symbols.integers, symbols, None, random=False)()
print(symbols.integers[0], sum(fill_component.stats.cache_hits.values()))
"""


def test_kernel_is_cached_until_rule_changes(tmp_path):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    for value in (10, 20):
        (tmp_path / "user_rule.py").write_text(RULE_SOURCE.format(value=value))
        for hit_count in (0, 1):
            process = run_process([sys.executable, "-B", "-c", PROGRAM], cwd=tmp_path, env=environment)
            assert process.stdout.split() == [str(value), str(hit_count)], process.stderr
