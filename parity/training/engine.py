"""Where and how a worker computes."""

from dataclasses import dataclass

import torch

from parity.core.run import Run
from parity.training import allocator, graphs


@dataclass(frozen=True)
class Engine:
    """Where and how to compute. None of it is part of a run's identity."""

    device: torch.device
    dtype: torch.dtype = torch.float32
    # These three are measured when left at None. Tests and benchmarks fix them.
    algorithm: str | None = None
    width: int | None = None
    compute: torch.dtype | None = None
    # Bytes of GPU memory that this worker may use.
    memory: float = float("inf")
    # Bytes of the host's memory that are this worker's share.
    host_memory: float = allocator.USUAL_ALLOWANCE
    recorder: graphs.Recorder | None = None

    @staticmethod
    def on(device: str, share: float = 1.0) -> "Engine":
        """The fast path for "cpu" or "cuda". Sets this process's torch options to match."""
        # The moments of a dead unit decay through the subnormal numbers, which are very slow on a CPU.
        torch.set_flush_denormal(True)
        if device == "cpu":
            return Engine(torch.device("cpu"))
        torch.backends.cudnn.benchmark = True
        # By default convolutions use TF32, which a run labelled float32 must not.
        torch.backends.cudnn.allow_tf32 = False
        card = torch.device("cuda", torch.cuda.current_device())
        memory = 0.8 * share * torch.cuda.get_device_properties(card).total_memory
        return Engine(card, memory=memory, recorder=graphs.record_cuda)

    def matmul_dtype(self, run: Run) -> torch.dtype:
        """Returns the type in which matrices are multiplied. Weights and optimizer state keep `dtype`."""
        if self.compute:
            return self.compute
        has_bf16 = self.device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if has_bf16 and run.precision == "mixed" else self.dtype
