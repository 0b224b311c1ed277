"""The training loop that a competent user would write. It does the same work as the pack trainer."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F

from parity.core.run import Run
from parity.tasks.parity_images.data import ParityImages
from parity.training.instance import initial_module

# Images are made for many steps at a time, as a vectorised generator would.
_STEPS_PER_DRAW = 64


def library_optimizer(name: str, parameters: list[torch.Tensor], lr: float, **options: bool) -> torch.optim.Optimizer:
    """Returns a library's version of a built-in optimizer. Only torch's own take the options."""
    if name == "ranger":
        from pytorch_optimizer import Ranger

        return Ranger(parameters, lr, use_gc=False, degenerated_to_sgd=True)
    return {"adam": torch.optim.Adam, "sgd": torch.optim.SGD, "radam": torch.optim.RAdam}[name](
        parameters, lr, **options
    )


class PlainLoop:
    def __init__(self, run: Run, device: str, bf16: bool = False) -> None:
        self.run, self.device, self.bf16, self.step = run, device, bf16, 0
        self.data = ParityImages(run, torch.device(device))
        self.module = initial_module(run).to(device, memory_format=torch.channels_last)
        self.optimizer = library_optimizer(run.optimizer, list(self.module.parameters()), run.lr, fused=True)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        with torch.autocast(self.device, torch.bfloat16, enabled=self.bf16):
            return self.module(images.contiguous(memory_format=torch.channels_last)).float()

    def steps(self, count: int) -> torch.Tensor:
        """Returns the mean loss, without waiting for the device."""
        size, total = self.run.batch_size, torch.zeros((), device=self.device)
        self.module.train()
        for start in range(0, count, _STEPS_PER_DRAW):
            drawn = self.data.train(self.step * size, min(_STEPS_PER_DRAW, count - start) * size)
            for images, labels in zip(*(part.split(size) for part in drawn), strict=True):
                self.optimizer.zero_grad()
                loss = F.cross_entropy(self.forward(images), labels)
                loss.backward()
                self.optimizer.step()
                total += loss.detach()
                self.step += 1
        return total / count

    def curve(self) -> Iterator[dict[str, float]]:
        images, labels = self.data.validation(0, self.run.eval_images)
        for stop in self.run.eval_steps:
            train_loss = self.steps(stop - self.step).item()
            self.module.eval()
            with torch.no_grad():
                outputs = torch.cat([self.forward(part) for part in images.split(4 * self.run.batch_size)])
            accuracy = (outputs.argmax(1) == labels).float().mean().item()
            yield {
                "train_loss": train_loss,
                "val_loss": F.cross_entropy(outputs, labels).item(),
                "val_accuracy": accuracy,
            }
