"""The baseline: stock Ray Tune, MLflow and PyTorch, with one trial for each run.

    python -m benchmarks.stock RUNS.json FOLDER GPU_SHARE

Start it through `benchmarks.sweeps`, which keeps Ray and MLflow from calling out.
"""

import json
import sys
from pathlib import Path

import ray
from ray import tune
from ray.air.integrations.mlflow import MLflowLoggerCallback

from parity.core.registry import make_run


def train(config: dict) -> None:
    import torch

    from benchmarks.plain import PlainLoop

    on_gpu = torch.cuda.is_available()
    torch.backends.cudnn.benchmark = True
    for point in PlainLoop(make_run(config["run"]), "cuda" if on_gpu else "cpu", bf16=on_gpu).curve():
        tune.report(point)


def main(runs: Path, folder: Path, gpu_share: float) -> None:
    ray.init(include_dashboard=False)
    tuner = tune.Tuner(
        tune.with_resources(train, {"cpu": 1, "gpu": gpu_share}),
        param_space={"run": tune.grid_search(json.loads(runs.read_text()))},
        tune_config=tune.TuneConfig(reuse_actors=True, trial_dirname_creator=lambda trial: trial.trial_id),
        run_config=tune.RunConfig(
            storage_path=str(folder),
            callbacks=[MLflowLoggerCallback(f"sqlite:///{folder}/mlflow.db", experiment_name="stock")],
            verbose=0,
        ),
    )
    losses = {make_run(result.config["run"]).id: result.metrics["val_loss"] for result in tuner.fit()}
    (folder / "val_loss.json").write_text(json.dumps(losses))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), float(sys.argv[3]))
