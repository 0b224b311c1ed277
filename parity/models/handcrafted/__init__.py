"""The network of the paper's section 3.2, whose set weights solve the task."""

from parity.core.run import Run
from parity.core.settings import Setting, choice
from parity.core.specs import Model, with_defaults
from parity.core.training_settings import TRAINING
from parity.tasks.parity_images import ENCODING


def _conflict(run: Run) -> str | None:
    if run.init == "handcrafted" and (run.built_in("encoding"), run.precision) != ("handcrafted", "float32"):
        return "the handcrafted weights need encoding=handcrafted and precision=float32; for others, set init=he"
    return None


SPECS = [
    Model(
        "handcrafted",
        f"{__name__}.module:handcrafted",
        own=(Setting("init", choice(("handcrafted", "he")), "handcrafted", "The paper's weights, or random ones"),),
        # The set weights count exactly, with sums in the thousands, and bf16 can't.
        overrides=with_defaults((*TRAINING, ENCODING), precision="float32", encoding="handcrafted"),
        conflict=_conflict,
        only_that_task=True,
    )
]
