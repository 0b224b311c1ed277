"""The LSTMs of Experiment 3."""

import warnings

import torch
from torch import Tensor, nn

from parity.core.run import Run
from parity.models.lstm import sequence_shape


class Reader(nn.Module):
    """Reads an image row by row or pixel by pixel, and answers from the top layer's last state in each direction."""

    def __init__(self, run: Run) -> None:
        super().__init__()
        (self.length, width), self.ways = sequence_shape(run), 1 + run.bidirectional
        self.lstm = nn.LSTM(width, run.hidden, run.lstm_layers, bidirectional=run.bidirectional)
        self.output = nn.Linear(self.ways * run.hidden, 2)

    def forward(self, images: Tensor) -> Tensor:
        sequence = images.movedim(1, 3).reshape(len(images), self.length, -1).transpose(0, 1)
        if not images.is_meta and torch.is_autocast_enabled(device := images.device.type):
            # Autocast would run cuDNN's LSTM in float16 whatever type it is given, and small gradients would vanish.
            dtype = torch.get_autocast_dtype(device)
            weights = [weight.to(dtype) for layer in self.lstm.all_weights for weight in layer]
            start = sequence.new_zeros(
                self.ways * self.lstm.num_layers, len(images), self.lstm.hidden_size, dtype=dtype
            )
            options = (True, self.lstm.num_layers, 0.0, self.training, self.lstm.bidirectional, False)
            with torch.autocast(device, enabled=False), warnings.catch_warnings(action="ignore", category=UserWarning):
                _, states, _ = torch.lstm(sequence.to(dtype), (start, start), weights, *options)
        else:
            _, (states, _) = self.lstm(sequence)
        return self.output(torch.cat(tuple(states[-self.ways :]), 1))
