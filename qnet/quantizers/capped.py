"""The quantizer that `max_message_bytes` turns another into. comm/message_cap.py enforces the cap."""

from typing import ClassVar

from qnet.quantizers.rand_k import RandK
from qnet.quantizers.spaced import Spaced


class Capped(RandK):
    """Sends `then.max_components` random components, unscaled. The algorithm must carry the rest forward.

    It is no kind of its own: an experiment and a stored run hold only `then`.
    """

    unbiased: ClassVar[bool] = False

    @classmethod
    def from_quantizer(cls, quantizer: Spaced) -> Capped:
        kind = f"{quantizer.kind} with max_message_bytes"
        return cls.model_construct(kind=kind, k=quantizer.max_components, fraction=1.0, then=quantizer)
