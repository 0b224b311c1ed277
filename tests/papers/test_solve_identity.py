"""What the settings of `solve` must leave as it was. The digests were taken before those settings existed."""

import hashlib

import pytest
import torch

from parity import protocol
from parity.tasks.parity_images.data import ParityImages
from tests.support import one_run


def test_the_four_experiments_keep_their_run_ids():
    ids = sorted(run.id for name in ("exp1", "exp2", "exp3", "exp4") for run in protocol.SWEEPS[name].runs())
    assert len(set(ids)) == 48_080
    digest = hashlib.sha256(" ".join(ids).encode()).hexdigest()
    assert digest == "e8707108b1f9bc69f36686779d0d99565273725b0d07ba2f5d0183a71ebf5a47"


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, "b58889639439fade"),
        ({"pre_attention": True, "seed": 3}, "9392111517974fb7"),
        ({"train_set": 100, "patch_size": 2}, "6371c36c5379fa09"),
    ],
)
def test_image_streams_are_unchanged(settings, expected):
    data, digest = ParityImages(one_run(**settings), torch.device("cpu")), hashlib.sha256()
    for stream in (data.train, data.validation, data.test):
        for tensor in stream(5, 300):
            digest.update(tensor.numpy().tobytes())
    assert digest.hexdigest()[:16] == expected
