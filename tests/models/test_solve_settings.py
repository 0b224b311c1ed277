"""The settings that `solve` adds to the cnn: its start, its 1×1 layers, and withheld patches."""

import itertools

import pytest
import torch
from torch import nn

from parity.core.registry import MODELS
from parity.errors import UserError
from parity.tasks.parity_images.data import ParityImages
from parity.training.engine import Engine
from parity.training.instance import initial_module
from parity.training.trainer import train_all
from tests.support import one_run, runs, tiny_runs, values

CPU = torch.device("cpu")
PATCHES = torch.tensor(list(itertools.product([-1.0, 1.0], repeat=9)))


def images_of(**settings):
    return ParityImages(one_run(**settings), CPU)


def test_settings_that_do_not_apply_make_no_new_runs():
    assert len(runs(conv_layers=[0, 1], pointwise_kernels=[8, 16])) == 2
    assert one_run(pointwise_kernels=8).id == one_run().id
    assert len(runs(init=["he", "signs"], init_shift=[0.5, 0.7])) == 2
    assert len(runs(init=["sparse", "shifted"], init_shift=[0.5, 0.7])) == 4
    assert one_run(conv_layers=0, init="sparse", init_shift=0.5).id == one_run(conv_layers=0).id


def test_a_search_keeps_the_kind_of_network_and_stays_within_each_settings_range():
    settings = {setting.name: setting for setting in MODELS.built_in["cnn"].own}
    assert [settings["conv_layers"].nearby(count) for count in range(4)] == [[0], [1, 2], [1, 2, 3], [2, 3, 4]]
    for shift in (0.01, 0.6, 0.99):
        low, high = map(settings["init_shift"].parse, settings["init_shift"].nearby(shift))
        assert low < shift < high


@pytest.mark.parametrize("name", ["init_shift", "withheld_patches"])
@pytest.mark.parametrize("value", [0, 1, 25, -0.1])
def test_a_share_lies_between_0_and_1(name, value):
    with pytest.raises(UserError, match=f"{name} can't be .* above 0 and below 1"):
        runs(init="sparse", **{name: value})


def test_names_tell_the_new_settings_apart():
    assert one_run(conv_layers=2).name == "conv2x8k3 fc1x8 adam lr=0.001"
    run = one_run(conv_layers=3, pointwise_kernels=4, head="max", init="sparse", withheld_patches=0.25)
    assert run.name == "conv1x8k3+2x4k1 max sparse(0.6) fc1x8 adam lr=0.001 withheld_patches=0.25"


@pytest.mark.parametrize("head", ["flatten", "max", "sum"])
def test_later_layers_are_pointwise_and_their_work_is_counted(head):
    run = one_run(conv_layers=3, kernel_size=5, kernels=6, pointwise_kernels=4, head=head, pre_attention=True)
    network = initial_module(run)
    convolutions = [layer.weight for layer in network if isinstance(layer, nn.Conv2d)]
    assert [tuple(weight.shape) for weight in convolutions] == [(6, 3, 5, 5), (4, 6, 1, 1), (4, 4, 1, 1)]
    dense = sum(layer.weight.numel() for layer in network if isinstance(layer, nn.Linear))
    work = run.model_spec.work(run)
    assert work.parameters == sum(parameter.numel() for parameter in network.parameters())
    assert work.multiply_adds == 196 * sum(weight.numel() for weight in convolutions) + dense


def test_signs_and_shifted_are_the_halves_of_sparse():
    he, sparse, signs, shifted = (
        initial_module(one_run(conv_layers=2, init=init)).state_dict() for init in ("he", "sparse", "signs", "shifted")
    )
    for name in he:
        assert torch.equal(signs[name], (he if name == "0.bias" else sparse)[name])
        assert torch.equal(shifted[name], (sparse if name == "0.bias" else he)[name])
        assert torch.equal(sparse[name], he[name]) == (not name.startswith("0."))


@pytest.mark.parametrize(("shift", "patches"), [(0.8, 1), (0.6, 10), (0.4, 46)])
def test_a_sparse_kernel_fires_on_its_template_and_the_nearest_patches(shift, patches):
    first = initial_module(one_run(kernels=64, init="sparse", init_shift=shift))[0]
    assert ((PATCHES @ first.weight.flatten(1).T + first.bias > 0).sum(0) == patches).all()


def test_the_templates_know_nothing_of_parity():
    signs = initial_module(one_run(kernels=8192, init="sparse"))[0].weight.flatten(1).sign()
    counts = (signs @ PATCHES.T == 9).sum(0).double()
    # Uniform over the 512 patches: χ² has mean 511 and standard deviation 32.
    assert 380 < ((counts - 16) ** 2 / 16).sum() < 640
    assert abs(signs.prod(1).mean()) < 0.04


@pytest.mark.parametrize("kernel_size", [1, 3, 5, 7, 13])
def test_sparse_kernels_of_any_size_fire_seldom_and_ignore_the_channel(kernel_size):
    run = one_run(kernel_size=kernel_size, init="sparse", pre_attention=True)
    first, images = initial_module(run)[:2], ParityImages(run, CPU).validation(0, 64)[0]
    maps = first(images)
    torch.testing.assert_close(maps, first(images.roll(1, dims=1)))
    active = (maps > 0).float().mean((0, 2, 3))
    assert active.min() > 0 and active.max() < 0.1


def test_the_fast_path_trains_the_new_networks_as_autograd_does():
    group = tiny_runs(conv_layers=3, kernels=32, pointwise_kernels=4, head=["max", "sum"], init="sparse")
    fast, plain = (train_all(group, Engine(CPU, torch.float64, algorithm)) for algorithm in ("unfolded", "plain"))
    for run in group:
        assert fast[run.id].environment["method"].startswith("fused")
        torch.testing.assert_close(values(fast[run.id]), values(plain[run.id]))


def patches_in(images):
    """Each patch of pre-attended images as a number, read back from the pixels, and whether it is odd."""
    black = images[images != 0].view(len(images), 3, -1) < 0
    return (black * 2 ** torch.arange(black.shape[-1])).sum(-1), black.sum(-1) % 2


def distinct(batch):
    return set(patches_in(batch[0])[0].flatten().tolist())


@pytest.mark.parametrize(
    ("size", "share", "train_set", "withheld"),
    [(3, 0.25, "unlimited", 128), (3, 0.9, 4000, 460), (2, 0.001, "unlimited", 2), (2, 0.999, "unlimited", 14)],
)
def test_withheld_patches_are_in_validation_and_test_alone(size, share, train_set, withheld):
    data = images_of(patch_size=size, withheld_patches=share, train_set=train_set, pre_attention=True)
    train, validation, test = batches = [stream(0, 4000) for stream in (data.train, data.validation, data.test)]
    assert distinct(validation) == distinct(test) == set(range(2 ** (size**2))) - distinct(train)
    assert len(distinct(test)) == withheld == 2 * sum(patch.bit_count() % 2 for patch in distinct(test))
    for images, labels in batches:
        assert torch.equal(labels, (patches_in(images)[1].sum(1) % 3 > 0).long())


@pytest.mark.parametrize("unseen", range(4))
def test_an_image_can_mix_seen_and_withheld_patches(unseen):
    data = images_of(withheld_patches=0.25, pre_attention=True)
    withheld = torch.tensor(list(distinct(data.validation(0, 2000))))
    images, labels = data.test(0, 500, unseen)
    patches, odd = patches_in(images)
    assert (torch.isin(patches, withheld).sum(1) == unseen).all()
    assert torch.equal(labels, (odd.sum(1) % 3 > 0).long())


def test_the_seed_alone_chooses_the_withheld_patches():
    first, other_rate, other_seed = (
        distinct(images_of(withheld_patches=0.1, pre_attention=True, **settings).test(0, 1000))
        for settings in ({}, {"lr": 0.1}, {"seed": 1})
    )
    assert first == other_rate != other_seed


@pytest.mark.parametrize("size", [1, 5])
def test_patches_that_cannot_be_split_are_refused_with_a_reason(size):
    with pytest.raises(UserError, match="needs a patch_size from 2 to 4"):
        tiny_runs(patch_size=size, withheld_patches=0.25)
