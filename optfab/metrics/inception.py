"""Inception-v3's pool features of pictures, which FID is taken on."""

import functools
import hashlib
import logging
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from optfab.data.cache import cache_folder
from optfab.data.images import place, resize
from optfab.problems import unknown

log = logging.getLogger(__name__)

WEIGHTS = "inception_v3.tv_in1k"
PROTOCOLS = {"frame": place, "window": resize}  # how a picture gets to the network's size
SIZE = (299, 299)
FEATURES = 2048


class FidUnavailable(Exception):
    """Inception can't be run here. The message says why."""


@torch.no_grad()
def features(pictures: Tensor, protocol: str = "frame", device: str | torch.device = "cpu") -> Tensor:
    """Features [n, 2048], on the CPU, of pictures [n, y, x] in 0..1."""
    if protocol not in PROTOCOLS:
        raise unknown("FID protocol", protocol, PROTOCOLS)
    model = _model().to(device, memory_format=torch.channels_last)
    found = []
    for batch in pictures.split(4):
        inputs = 2 * PROTOCOLS[protocol](batch.to(device, torch.float32), SIZE)[:, None] - 1
        found.append(model(inputs.expand(-1, 3, -1, -1).contiguous(memory_format=torch.channels_last)).cpu())
    return torch.cat(found)


def cached_features(pictures: Tensor, protocol: str = "frame", device: str | torch.device = "cpu") -> Tensor:
    """`features`, kept on disk under the pictures' content, the weights and the protocol."""
    digest = hashlib.sha256(f"{WEIGHTS} {protocol} {list(pictures.shape)}".encode())
    digest.update(pictures.detach().to("cpu", torch.float32).contiguous().numpy().data)
    path = cache_folder() / "features" / f"{digest.hexdigest()}.npz"
    # A zip carries a checksum, and a damaged one raises almost anything.
    with suppress(Exception), path.open("rb") as file:
        return torch.from_numpy(np.load(file)["features"].reshape(len(pictures), FEATURES))
    found = features(pictures, protocol, device)
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as staging:
            np.savez(Path(staging, path.name), features=found.numpy())
            Path(staging, path.name).replace(path)
    return found


@functools.cache
def _model() -> torch.nn.Module:
    """timm's network with its weights, which are downloaded only if they aren't here yet."""
    try:
        import timm
    except Exception as error:  # a mismatch with torch raises almost anything
        raise FidUnavailable(
            f"timm and torchvision don't import beside torch {torch.__version__} ({error}). "
            "Install torch and timm together in a new environment."
        ) from error
    try:
        import huggingface_hub
        from safetensors.torch import load_file

        location = f"timm/{WEIGHTS}", "model.safetensors"
        path = huggingface_hub.try_to_load_from_cache(*location)
        weights = load_file(path if isinstance(path, str) else huggingface_hub.hf_hub_download(*location))
        with torch.device("meta"):
            model = timm.create_model(WEIGHTS, num_classes=0)
        model.load_state_dict({key: weights[key] for key in model.state_dict()}, assign=True)
    except Exception as error:  # from the network, the hub, the disk or a damaged file
        raise FidUnavailable(f"The weights {WEIGHTS} can't be had: {error}") from error
    return model.eval()
