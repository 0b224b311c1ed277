"""Published weights: fetched once per node, and never replaced by anything else."""

import hashlib
import os
import socket
import time
from functools import cache
from pathlib import Path

import torch
from filelock import FileLock

from parity.core.disk_cache import cache_folder
from parity.errors import UserError, describe

# After a failed download, this node's other runs of the model fail at once for this long, and don't each wait.
_SECONDS_BEFORE_RETRY = 600
_failures: dict[str, tuple[float, str]] = {}


def weights_file(name: str) -> Path:
    """Returns the file for a name such as resnet18.tv_in1k: the user's own if there is one, else a download."""
    folder = Path(os.environ.get("PARITY_WEIGHTS") or cache_folder() / "weights").expanduser()
    for suffix in (".safetensors", ".pth"):
        if (path := folder / f"{name}{suffix}").is_file():
            return path
    if name not in _failures or time.monotonic() > _failures[name][0]:
        try:
            with FileLock(cache_folder() / f"{name}.lock"):
                return _from_torchvision() if name.startswith("googlenet.") else _from_hub(name)
        except Exception as error:
            _failures[name] = time.monotonic() + _SECONDS_BEFORE_RETRY, describe(error)[:120]
    file = f"{name}.pth" if name.startswith("googlenet.") else f"{name}.safetensors"
    raise UserError(
        f"can't fetch the pretrained weights of {name}: save them on each node as {folder / file}, "
        f"or set PARITY_WEIGHTS to a folder that holds {file} ({_failures[name][1]})"
    )


def _from_hub(name: str) -> Path:
    from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache

    # Not by its variable, which is read on import, and timm may have imported the library already.
    constants.HF_HUB_DISABLE_TELEMETRY = True
    # Looked up first, because a download asks the hub for news even when it has the file.
    cached = try_to_load_from_cache(f"timm/{name}", "model.safetensors")
    return Path(cached if isinstance(cached, str) else hf_hub_download(f"timm/{name}", "model.safetensors"))


def _from_torchvision() -> Path:
    from huggingface_hub import constants
    from torchvision.models import GoogLeNet_Weights

    url = GoogLeNet_Weights.IMAGENET1K_V1.url
    path = Path(torch.hub.get_dir(), "checkpoints", url.rpartition("/")[2])
    if not path.exists():
        if constants.HF_HUB_OFFLINE:
            raise ConnectionError("HF_HUB_OFFLINE is set")
        path.parent.mkdir(parents=True, exist_ok=True)
        # torch sets no time limit of its own.
        before = socket.getdefaulttimeout()
        socket.setdefaulttimeout(60)
        try:
            torch.hub.download_url_to_file(url, str(path), hash_prefix=path.stem.rpartition("-")[2], progress=False)
        finally:
            socket.setdefaulttimeout(before)
    return path


@cache
def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
