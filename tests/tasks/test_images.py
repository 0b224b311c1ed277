import itertools
import random
from collections import Counter

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage, stats

import parity
from parity.core.registry import task_label
from parity.errors import UserError
from parity.tasks.counters import random_words
from parity.tasks.parity_images import with_unseen_patches
from parity.tasks.parity_images.data import ParityImages, encoded
from parity.tasks.parity_images.files import write_dataset
from parity.tasks.parity_images.layouts import paper_layouts, scattered
from parity.training.instance import initial_module
from tests.support import one_run

CPU = torch.device("cpu")


def source(**changes):
    return ParityImages(one_run(**{"encoding": "raw"} | changes), CPU)


def patches(image):
    """Finds the patches from the pixels alone. Two that touched, even at a corner, would be found as one."""
    regions, _ = ndimage.label(image != 0.5, structure=np.ones((3, 3)))
    return [image[box] for box in ndimage.find_objects(regions)]


def label(image, size=3, count=3):
    found = patches(image)
    assert [patch.shape for patch in found] == [(size, size)] * count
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
    ("changes", "count"),
    [
        ({}, 100_000),
        ({"pre_attention": True}, 5000),
        ({"patch_size": 2}, 5000),
        ({"patches": 2, "image_size": 9}, 1000),
        ({"patches": 5, "image_size": 16, "pre_attention": True}, 1000),
    ],
)
def test_the_handcrafted_network_is_never_wrong(changes, count):
    run = one_run(model="handcrafted", **changes)
    network, data = initial_module(run), ParityImages(run, CPU)
    for start in range(0, count, 1000):
        images, labels = data.test(start, 1000)
        assert torch.equal(network(images).argmax(1), labels)


def test_there_are_203_168_layouts_and_they_are_drawn_evenly():
    table = paper_layouts(3).long()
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


@pytest.mark.parametrize("seed", range(25))
def test_any_number_of_patches_on_any_image_is_labelled_by_the_same_rule(seed):
    pick = random.Random(seed).choice
    count, size = pick([2, 2, 3, 4, 5, 9, 10, 32]), pick(range(1, 7))
    side = next(n for n in itertools.count(1) if n * n >= count) * (size + 1) - 1 + pick([0, 0, 1, 3, 30])
    shown = {"patches": count, "patch_size": size, "image_size": side, "seed": seed}
    data, start = source(**shown), pick([0, 10**9])
    images, labels = data.validation(start, 40)
    assert images.shape == (40, 1, side, side) and labels.sum() == 20
    assert [label(image[0], size, count) for image in images.numpy()] == labels.tolist()
    assert torch.equal(data.validation(start + 7, 1)[0], images[7:8])
    split = source(**shown, pre_attention=True).validation(start, 40)[0]
    assert ((split != 0.5).sum((2, 3)) == size**2).all() and split.shape[1] == count
    assert torch.equal((split - 0.5).sum(1, keepdim=True) + 0.5, images)


@pytest.mark.parametrize(("count", "side"), [(2, 8), (3, 8), (4, 8)])
def test_scattered_layouts_are_close_to_evenly_drawn(count, side):
    corners = list(itertools.product(range(side - 2), repeat=2))
    possible = [
        tuple(row * side + column for row, column in layout)
        for layout in itertools.combinations(corners, count)
        if all(max(abs(a[0] - b[0]), abs(a[1] - b[1])) > 3 for a, b in itertools.combinations(layout, 2))
    ]
    drawn = scattered(random_words(1, torch.arange(60_000)), count, 3, side).sort(1).values
    seen = Counter(map(tuple, drawn.tolist()))
    assert seen.keys() == set(possible)
    assert sum(abs(times / len(drawn) - 1 / len(possible)) for times in seen.values()) / 2 < 0.1


def test_with_four_patches_only_the_parities_depend_on_the_label():
    images, labels = source(patches=4, patch_size=2, image_size=9, pre_attention=True).train(0, 30_000)
    assert stats.binomtest(int(labels.sum()), len(labels)).pvalue > 1e-3
    parities = (images == 0).sum((2, 3)) % 2
    for value, ways in ((0, 2), (1, 14)):
        seen = Counter(map(tuple, parities[labels == value].tolist()))
        assert len(seen) == ways and stats.chisquare(list(seen.values())).pvalue > 1e-3
    places = (images != 0.5).flatten(2).byte().argmax(2)
    contents = (images[images != 0.5].view(-1, 4, 4) * 2 ** torch.arange(4)).sum(2)
    for cue in (*places.T, *contents.T):
        assert stats.chi2_contingency(stats.contingency.crosstab(cue.numpy(), labels.numpy()).count).pvalue > 1e-3


@pytest.mark.parametrize("changes", [{}, {"patches": 2}])
def test_label_noise_flips_training_labels_alone_and_a_fixed_set_keeps_its_flips(changes):
    clean, noisy = source(**changes), source(label_noise=0.2, **changes)
    (images, labels), (same, flipped) = clean.train(0, 10_000), noisy.train(0, 10_000)
    assert torch.equal(images, same)
    for value in (0, 1):
        assert (labels != flipped)[labels == value].float().mean() == pytest.approx(0.2, abs=0.02)
    for images, labels in (noisy.validation(0, 200), noisy.test(0, 200)):
        assert [label(image[0], 3, changes.get("patches", 3)) for image in images.numpy()] == labels.tolist()
    images, labels = source(label_noise=0.5, train_set=50, **changes).train(0, 200)
    assert len({(image.tobytes(), value) for image, value in zip(images.numpy(), labels.tolist(), strict=True)}) == 50


def test_the_papers_values_change_no_id_and_others_make_a_control():
    assert one_run(patches=3, image_size=14, label_noise=0).id == one_run().id
    assert task_label(one_run().settings) == "The paper's task"
    for name, value in (("patches", 2), ("image_size", 20), ("label_noise", 0.1)):
        assert task_label(one_run(**{name: value}).settings) == f"Control with {name}={value}"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"patches": 1}, "from 2 to 32"),
        ({"patches": 10}, "set image_size to 15 or more"),
        ({"image_size": 6}, "set image_size to 7 or more"),
        ({"image_size": 512, "pre_attention": True}, "at most 295"),
        ({"label_noise": 10}, "from 0 to 1"),
    ],
)
def test_images_that_cant_be_made_are_refused(changes, message):
    with pytest.raises(UserError, match=message):
        one_run(**changes)


def test_a_users_settings_of_the_same_names_leave_the_images_alone(registries):
    @parity.model(patches=49, image_size=2, label_noise=0.5, patch_size=2, encoding="rotary", train_set="all")
    def transformer(run):
        return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(196, 2))

    theirs, usual = (ParityImages(run, CPU).train(0, 50) for run in (one_run(model=transformer), one_run()))
    assert all(map(torch.equal, theirs, usual))


@pytest.mark.parametrize("encoding", ["centered", "raw", "handcrafted"])
def test_written_images_become_those_that_a_run_sees(encoding, tmp_path):
    shown = {"patches": 4, "image_size": 20, "pre_attention": True, "label_noise": 0.3}
    write_dataset(one_run(**shown, encoding="raw"), 30, tmp_path / "images.npz")
    written, run = np.load(tmp_path / "images.npz"), one_run(**shown, encoding=encoding)
    images, (expected, labels) = torch.from_numpy(written["images"]), ParityImages(run, CPU).train_set(0, 30)
    assert written["labels"].tolist() == labels.tolist()
    assert torch.equal(encoded(run, images), expected) and torch.equal(encoded(run, images.double()), expected)
    for wrong, message in ((images[:, :1], "shape"), (2 * images - 1, "0, 0.5 and 1"), ({"images": images}, "alone")):
        with pytest.raises(UserError, match=message):
            encoded(run, wrong)


def test_a_file_of_large_images_is_refused_before_it_fills_the_memory(tmp_path):
    with pytest.raises(UserError, match="images of this size"):
        write_dataset(one_run(image_size=512, encoding="raw"), 100_000, tmp_path / "images.npz")


@pytest.mark.parametrize(("changes", "message"), [({}, "set withheld_patches"), ({"withheld_patches": 0.1}, "0 to 3")])
def test_unseen_patches_must_exist(changes, message):
    with pytest.raises(UserError, match=message):
        with_unseen_patches(one_run(**changes), 10, unseen=4)


def test_random_words_are_splitmix64():
    # The generator's well-known first outputs from seed 0, without their top bit.
    expected = [word % 2**63 for word in (0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4, 0x06C45D188009454F)]
    assert random_words(0, torch.arange(1, 4)).tolist() == expected
