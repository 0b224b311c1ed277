from collections import Counter

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage, stats

from parity.tasks.counters import random_words
from parity.tasks.parity_images.data import ParityImages, layouts
from parity.training.instance import initial_module
from tests.support import one_run

CPU = torch.device("cpu")


def source(**changes):
    return ParityImages(one_run(**{"encoding": "raw"} | changes), CPU)


def patches(image):
    """Finds the patches from the pixels alone. Two that touched, even at a corner, would be found as one."""
    regions, _ = ndimage.label(image != 0.5, structure=np.ones((3, 3)))
    return [image[box] for box in ndimage.find_objects(regions)]


def label(image, size=3):
    found = patches(image)
    assert [patch.shape for patch in found] == [(size, size)] * 3
    assert all(set(patch.flat) <= {0, 1} for patch in found)
    return int(len({int((patch == 0).sum()) % 2 for patch in found}) > 1)


def test_an_independent_labeller_agrees_with_every_one_of_100_000_labels():
    images, labels = source().train(0, 100_000)
    assert [label(image[0]) for image in images.numpy()] == labels.tolist()


@pytest.mark.parametrize("size", [1, 2, 4, 5, 6])
def test_other_patch_sizes_are_labelled_by_the_same_rule(size):
    images, labels = source(patch_size=size).validation(0, 500)
    assert [label(image[0], size) for image in images.numpy()] == labels.tolist()


@pytest.mark.parametrize(
    ("changes", "count"), [({}, 100_000), ({"pre_attention": True}, 5000), ({"patch_size": 2}, 5000)]
)
def test_the_handcrafted_network_is_never_wrong(changes, count):
    run = one_run(model="handcrafted", **changes)
    network, data = initial_module(run), ParityImages(run, CPU)
    for start in range(0, count, 1000):
        images, labels = data.test(start, 1000)
        assert torch.equal(network(images).argmax(1), labels)


def test_there_are_203_168_layouts_and_they_are_drawn_evenly():
    table = layouts(3).long()
    assert len(table) == len(table.unique(dim=0)) == 203_168
    corners = torch.bincount(table.flatten(), minlength=196).view(1, 1, 14, 14) / len(table)
    expected = F.conv2d(F.pad(corners, [2, 0, 2, 0]), torch.ones(1, 1, 3, 3))[0, 0]
    covered = (source().train(0, 100_000)[0][:, 0] != 0.5).float().mean(0)
    assert ((covered - expected).abs() < 4.5 * (expected * (1 - expected) / 100_000).sqrt()).all()


def test_no_single_patch_says_anything_about_the_label():
    images, labels = source().train(0, 20_000)
    found = [patches(image[0]) for image in images.numpy()]
    for place in range(3):
        seen = Counter((three[place].tobytes(), label) for three, label in zip(found, labels.tolist(), strict=True))
        assert len(seen) == 2 * 512 and stats.chisquare(list(seen.values())).pvalue > 1e-3


def test_pre_attention_puts_the_same_patches_one_to_a_channel_in_random_order():
    (flat, labels), (split, same) = source().train(0, 6000), source(pre_attention=True).train(0, 6000)
    assert torch.equal((split - 0.5).sum(1, keepdim=True) + 0.5, flat) and torch.equal(labels, same)
    present = (split != 0.5).flatten(2)
    assert (present.sum(2) == 9).all()
    orders = Counter(map(tuple, present.byte().argmax(2).argsort(1).tolist()))
    assert len(orders) == 6 and stats.chisquare(list(orders.values())).pvalue > 1e-3


@pytest.mark.parametrize(("encoding", "shades"), [("centered", [-1, 0, 1]), ("handcrafted", [1, -100, 2])])
def test_an_encoding_only_renames_the_three_shades(encoding, shades):
    raw = source().train(0, 50)[0]
    assert torch.equal(source(encoding=encoding).train(0, 50)[0], torch.tensor(shades).float()[(2 * raw).long()])


def test_validation_is_exactly_balanced_and_no_stream_shares_an_image_with_another():
    data = source()
    assert data.validation(0, 10_000)[1].sum() == 5000
    others = [source(seed=1).train, source(lr=0.5).test]
    images = torch.cat([draw(0, 5000)[0] for draw in (data.train, data.validation, data.test, *others)])
    assert len({image.tobytes() for image in images.numpy()}) == len(images)


def test_a_fixed_set_is_seen_whole_in_each_epoch_and_in_a_new_order():
    images, labels = source(train_set=100).train(0, 300)
    epochs = [[image.tobytes() for image in epoch.numpy()] for epoch in images.split(100)]
    assert len(set(epochs[0])) == 100 and set(epochs[0]) == set(epochs[1]) == set(epochs[2])
    assert epochs[0] != epochs[1] != epochs[2] and labels.sum() == 150


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.integers(0, 10**10), st.integers(1, 80), st.integers(1, 80), st.sampled_from(["unlimited", 7, 50]))
def test_an_image_depends_on_its_position_and_not_on_how_it_is_fetched(start, first, second, train_set):
    whole = source(train_set=train_set).train(start, first + second)[0]
    data = source(train_set=train_set, lr=0.5, optimizer="sgd")
    later, earlier = data.train(start + first, second)[0], data.train(start, first)[0]
    assert torch.equal(whole, torch.cat([earlier, later]))


def test_random_words_are_splitmix64():
    # The generator's well-known first outputs from seed 0, without their top bit.
    expected = [word % 2**63 for word in (0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4, 0x06C45D188009454F)]
    assert random_words(0, torch.arange(1, 4)).tolist() == expected
