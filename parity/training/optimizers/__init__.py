"""The built-in optimizers. This list names their code without importing it, so that commands start without torch."""

from dataclasses import replace

from parity.core.settings import Setting
from parity.core.specs import Optimizer
from parity.core.training_settings import NO_DECAY, WEIGHT_DECAY


def _flat(name: str, kind: str, state_size: int, decay: Setting = NO_DECAY) -> Optimizer:
    code = f"{__name__}.flat:{kind}"
    return Optimizer(name, code, overrides=(decay,), state_size=state_size, elementwise=True, general=f"{code}.general")


SPECS = [
    _flat("ranger", "Ranger", 3),
    _flat("adam", "Adam", 2),
    _flat("adamw", "AdamW", 2, replace(WEIGHT_DECAY, default=0.01)),
    _flat("sgd", "SGD", 0),
    _flat("radam", "RAdam", 2),
    _flat("momentum_0.01", "Momentum", 1),
]
