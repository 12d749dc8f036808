"""Learning and sampling over a network when bits are scarce.

Names are imported when first used, so that `qnet --help` and every rank start quickly.
"""

from importlib import import_module
from typing import Any

_MODULES = {
    "run": "qnet.api",
    "tune": "qnet.tuning.tuner",
    "load": "qnet.results.loading",
    "Result": "qnet.results.result",
    "Peer": "qnet.peer",
    "encode": "qnet.codes.bitstream",
    "decode": "qnet.codes.bitstream",
    "quantize": "qnet.quantizers.vector",
    "InputError": "qnet.core.errors",
    "RunError": "qnet.core.errors",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'qnet' has no attribute '{name}'")
    globals()[name] = getattr(import_module(_MODULES[name]), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
