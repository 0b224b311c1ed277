"""The memory and the start-up time of a sweep on a `Dataset` of colour images: `python -m benchmarks.large_data`."""

import argparse
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

SCRIPT = """
import os, time, torch, parity
from torch import nn

class Images(torch.utils.data.Dataset):
    def __init__(self, count, flips):
        self.images, self.flips = torch.empty(count, 3, 32, 32, dtype=torch.uint8).random_(256), flips
        self.labels = torch.arange(count) % 10

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        image = self.images[index] / 255
        return image.flip(2) if self.flips and torch.rand(()) < 0.5 else image, self.labels[index]

@parity.task
def images(run):
    torch.manual_seed(0)
    return parity.Data(train=Images({count}, True), validation=Images(1000, False))

@parity.model(width=8)
def net(run):
    return nn.Sequential(nn.Conv2d(3, run.width, 4, 4), nn.ReLU(), nn.Flatten(), nn.Linear(run.width * 64, 10))

grid = parity.grid(task=images, model=net, width=[8, 12, 16, 20], batch_size=64, train_images=20_000, evals=2)
sweep = parity.Sweep("images", grid, follow_up_trials=0)
"""


def measure(count: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "images.py").write_text(SCRIPT.format(count=count))
        command = [sys.executable, "-m", "parity", "run", "images.py", "--checkpoint-seconds", "0.2"]
        start, first, peak, workers = time.monotonic(), None, 0, set()
        driver = psutil.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
        while driver.poll() is None:
            if first is None and any(Path(folder).glob("mlruns/checkpoints/*")):
                first = time.monotonic() - start
            with suppress(psutil.Error):
                family = [driver, *driver.children(recursive=True)]
                # Each process is charged its share of the pages that several have mapped.
                peak = max(peak, sum(each.memory_full_info().pss for each in family))
                workers |= {each.pid for each in family if each.name().startswith("ray::Pack")}
            time.sleep(0.5)
        assert driver.returncode == 0 and first
        print(
            f"{count:,} images ({count * 3072 / 1e6:,.0f} MB): {len(workers)} workers, first checkpoint after "
            f"{first:.0f} s, done after {time.monotonic() - start:.0f} s, peak memory {peak / 1e9:.2f} GB"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", nargs="*", type=int, default=[50_000, 500_000])
    for count in parser.parse_args().counts:
        measure(count)
