"""Same-padded convolution through the Fourier transform (Mathieu, Henaff and LeCun, 2013), in real products.

On a circle of side + kernel // 2 points no tap wraps onto the image, and the convolution is one product
per frequency. A real image needs one frequency of each conjugate pair, and Gauss's trick makes a complex
product three real ones. A 7×7 kernel on 14×14 pixels then takes 433 products per pair of channels, not 9,604.
The weights stay spatial, so the model and the optimizer are unchanged.
"""

from functools import cache
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from parity.compute.matmul import batched_matmul, padded, stacked_matmul
from parity.training.fused.layers import Weighted

# A weight's gradient below this share of its usual size is rounding noise. The margin is for images whose
# errors add up and don't cancel; bfloat16 has too few digits to allow much of one.
_NOISE_FLOORS = {
    dtype: margin * torch.finfo(dtype).eps
    for dtype, margin in ((torch.float64, 256), (torch.float32, 256), (torch.bfloat16, 8))
}


class Transform(NamedTuple):
    """This maps linearly from a square's points to the factors of the products, in one or two stages."""

    # Mixes the square's rows. None where `bands` is a single matrix that does everything.
    rows: Tensor | None
    # Each maps the next few mixed rows to the factors of one vertical frequency.
    bands: list[Tensor]

    def begin(self, square: Tensor) -> list[Tensor]:
        """Returns the input of each band, from [member, row, column, ...]."""
        members, size = square.shape[:2]
        mixed = square if self.rows is None else batched_matmul(self.rows, square.reshape(members, size, -1))
        points = sum(band.shape[2] for band in self.bands)
        return list(mixed.reshape(members, points, -1).split([band.shape[2] for band in self.bands], 1))

    def room(self, like: Tensor, width: int) -> tuple[Tensor, list[Tensor]]:
        """Returns empty memory for the transposed bands to fill, whole and by band."""
        sizes = [band.shape[2] for band in self.bands]
        whole = like.new_empty(len(like), sum(sizes), padded(width, like))
        return whole, list(whole.split(sizes, 1))

    def end(self, whole: Tensor, side: int, height: int, width: int) -> Tensor:
        """Applies the transpose of `begin`, which gives [member, side, side, height, width]."""
        if self.rows is not None:
            whole = batched_matmul(self.rows.mT, whole.view(len(whole), self.rows.shape[1], -1))
        return whole.view(len(whole), side, side, -1)[..., : height * width].unflatten(3, (height, width))


@cache
def transforms(
    side: int, kernel: int, separable: bool, dtype: torch.dtype, device: torch.device
) -> tuple[Transform, Transform, Transform]:
    """Returns the transforms of the input, the weights and (transposed) the output."""
    period = side + kernel // 2
    pixels, taps = torch.arange(side), kernel // 2 - torch.arange(kernel)

    def transform(points: Tensor, is_output: bool) -> Transform:
        waves = torch.exp(-2j * torch.pi / period * torch.outer(torch.arange(period), points).to(torch.complex128))
        rows, bands = [], []
        for down in range(period // 2 + 1):
            paired = 0 < 2 * down < period
            rows.append(torch.stack([waves[down].real, waves[down].imag][: 1 + paired]))
            factors = []
            for across in range(period if paired else period // 2 + 1):
                wave = torch.cat([waves[across], 1j * waves[across]][: 1 + paired])
                real, imaginary = wave.real, wave.imag
                if not (paired or 0 < 2 * across < period):
                    factors.append(real / period**2 if is_output else real)
                elif is_output:
                    factors += [2 * part / period**2 for part in (real - imaginary, -real - imaginary, imaginary)]
                else:
                    factors += [real, imaginary, real + imaginary]
            bands.append(torch.stack(factors))
        mixing = torch.cat(rows)
        if separable:
            return Transform(mixing[None].to(device, dtype), [band[None].to(device, dtype) for band in bands])
        whole = torch.block_diag(*bands) @ torch.kron(mixing, torch.eye(len(points)))
        return Transform(None, [whole[None].to(device, dtype)])

    return transform(pixels, False), transform(taps, False), transform(pixels, True)


class SpectralConv(Weighted):
    """This transforms in one stage, which takes the fewest passes over memory and suits a GPU.

    A direct convolution gives exact zeros on the background, where a transform leaves rounding noise.
    That would open ReLUs that should be shut, and Adam would scale it up to full steps. So the zeros
    are put back, in outputs and in both gradients.
    """

    separable = False

    def prepare(self) -> None:
        self.spectra: list[Tensor] = []

    def forward(self, inputs: Tensor, training: bool) -> Tensor:
        members, kernel, _, outs, ins = self.weight.shape
        images, side = inputs.shape[1:3]
        self.maps = to_input, to_weight, to_output = transforms(
            side, kernel, self.separable, inputs.dtype, inputs.device
        )
        if not self.spectra:
            parts = zip(to_weight.bands, to_weight.begin(self.weight), strict=True)
            self.spectra = [batched_matmul(band, part).view(members, -1, outs, ins) for band, part in parts]

        square = inputs.movedim(1, 3).contiguous()
        reached, self.input_energy = self._reach(square)
        whole, rooms = to_output.room(square, images * outs)
        self.factors = []
        for number, part in enumerate(to_input.begin(square)):
            factors = batched_matmul(to_input.bands[number], part).view(members, -1, images, ins)
            products = stacked_matmul(factors, self.spectra[number].mT)
            batched_matmul(to_output.bands[number].mT, products, out=rooms[number])
            if training:
                self.factors.append(factors)
        outputs = to_output.end(whole, side, images, outs)
        return torch.addcmul(self.bias[:, None, None, None], outputs, reached).movedim(3, 1)

    def backward(self, gradient: Tensor) -> Tensor:
        members, kernel, _, outs, ins = self.weight.shape
        images, side = gradient.shape[1:3]
        to_input, to_weight, to_output = self.maps
        square = gradient.movedim(1, 3).contiguous()
        reached, energy = self._reach(square)
        below, below_rooms = to_input.room(square, images * ins)
        weights, weight_rooms = to_weight.room(square, outs * ins)
        for number, part in enumerate(to_output.begin(square)):
            output_gradients = batched_matmul(to_output.bands[number], part).view(members, -1, images, outs)
            by_weight = stacked_matmul(output_gradients.mT, self.factors.pop(0))
            batched_matmul(to_weight.bands[number].mT, by_weight, out=weight_rooms[number])
            by_input = stacked_matmul(output_gradients, self.spectra.pop(0))
            batched_matmul(to_input.bands[number].mT, by_input, out=below_rooms[number])

        # The usual size of a weight's gradient, which its rounding error follows whatever the true value.
        usual = (batched_matmul(energy.mT, self.input_energy) / side**2).sqrt_().nan_to_num_(posinf=0.0)
        floor = (usual * _NOISE_FLOORS[gradient.dtype])[:, None, None]
        weights = to_weight.end(weights, kernel, outs, ins)
        torch.mul(weights, weights.abs().gt_(floor), out=self.weight_gradient)
        self.bias_gradient.copy_(square.sum((1, 2), dtype=self.bias_gradient.dtype).sum(1))
        return (to_input.end(below, side, images, ins) * reached).movedim(3, 1)

    def _reach(self, square: Tensor) -> tuple[Tensor, Tensor]:
        """Returns 1 where a kernel covers a value that isn't zero, and the sum of squares by image and channel."""
        kernel = self.weight.shape[1]
        # Row by row, so that the squares are never written out in full.
        energy = square[:, 0] * square[:, 0]
        for row in square.unbind(1)[1:]:
            energy.addcmul_(row, row)
        # By the norm, in which values can't cancel. Members and images ride along as channels.
        present = torch.linalg.vector_norm(square, dim=4).ne_(0).movedim(3, 1)
        reached = F.max_pool2d(present, kernel, 1, kernel // 2).movedim(1, 3)
        return reached[..., None], energy.sum(1)


class SeparableConv(SpectralConv):
    """This transforms rows and then columns, which takes a sixth of the arithmetic, and suits a CPU's cache."""

    separable = True
