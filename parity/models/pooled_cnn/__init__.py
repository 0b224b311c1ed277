"""The small networks of the paper's preliminary experiments."""

from parity.core.settings import Setting, half_to_double, integer
from parity.core.specs import Model
from parity.models.cnn import CONV_LAYERS, DENSE, HAS_CONV, KERNELS, image_conflict

_FIRST = Setting("first_kernels", integer(1, 8192), None, "Kernels in the first convolution", HAS_CONV, half_to_double)

SPECS = [
    Model(
        "pooled_cnn", f"{__name__}.module:pooled_cnn", (CONV_LAYERS, KERNELS, _FIRST, *DENSE), conflict=image_conflict
    )
]
