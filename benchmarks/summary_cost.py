"""What the diagnostic summary adds to a run at the default budget: `python -m benchmarks.summary_cost`."""

import torch

from benchmarks import slices
from parity.compute import measure
from parity.training.engine import Engine
from parity.training.pack import Pack
from parity.training.probe import probe
from parity.training.width import best_width


def share(runs: list, engine: Engine) -> float:
    pack = Pack(runs[-best_width(runs, engine) :], engine)
    pack.steps(1)
    step = measure.seconds(lambda: pack.steps(2), engine.device) / 2 / len(pack.members)
    summary = measure.seconds(
        lambda: probe(pack.stepper.detach(0), pack.stepper.weights(0), pack.members[0].source), engine.device
    )
    return summary / (step * pack.run.steps)


if __name__ == "__main__":
    torch.set_num_threads(1)
    for name, count in (("small", 8), ("middle", 4), ("large", 2)):
        for runs in slices.draw(name, count, seed=0):
            print(f"{runs[0].model_spec.label(runs[0]):<26} {share(runs, Engine.on('cpu')):.2%}", flush=True)
