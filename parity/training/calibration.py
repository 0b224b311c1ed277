"""The few rates of a device from which run times are forecast."""

import json
from functools import partial
from typing import Any

import torch

from parity.compute import measure
from parity.compute.matmul import batched_matmul


def calibrate() -> dict[str, Any]:
    on_gpu = torch.cuda.is_available()
    device = torch.device("cuda" if on_gpu else "cpu")
    has_bf16 = on_gpu and torch.cuda.is_bf16_supported(including_emulation=False)
    torch.set_num_threads(1)

    def rate(dtype: torch.dtype) -> float:
        side = 4096 if on_gpu else 512
        square = torch.ones(1, side, side, dtype=dtype, device=device)
        batched_matmul(square, square)
        return side**3 / measure.seconds(partial(batched_matmul, square, square), device)

    block, speck = torch.ones(2**27 if on_gpu else 2**24, device=device), torch.ones(1, device=device)
    float32 = rate(torch.float32)
    return {
        "name": measure.device_name(device) + ("" if on_gpu else " core"),
        "gpus": torch.cuda.device_count(),
        "gpu_memory": torch.cuda.get_device_properties(device).total_memory if on_gpu else 0,
        "float32_rate": float32,
        "mixed_rate": rate(torch.bfloat16) if has_bf16 else float32,
        "bandwidth": 2 * block.nbytes / measure.seconds(block.neg_, device),
        "call_seconds": measure.seconds(lambda: [speck + speck for _ in range(500)], device) / 500,
    }


def main() -> None:
    """Prints the rates as JSON, for a process that doesn't want to load torch itself."""
    print(json.dumps(calibrate()))
