"""The standard networks, LSTMs and SVMs."""

import hashlib
from dataclasses import replace

import huggingface_hub
import numpy as np
import pytest
import timm
import torch
import torchvision
from huggingface_hub.utils import build_hf_headers
from safetensors.torch import load_file, save_file
from sklearn.svm import SVC

from parity.errors import UserError
from parity.models import svm as svm_spec
from parity.models.standard import NETS, pretrained
from parity.models.svm import module as svm
from parity.tasks.parity_images.data import ParityImages
from parity.training.engine import Engine
from parity.training.instance import initial_module
from parity.training.pack import Pack
from parity.training.tracing import trace, work_of
from parity.training.trainer import train_all
from tests.support import one_run, runs, tiny_runs

CPU = Engine(torch.device("cpu"))
ONE_STEP = {"train_images": 2, "batch_size": 2, "eval_images": 2, "optimizer": "sgd", "lr": 1e-6}


@pytest.fixture
def weights_folder(tmp_path, monkeypatch):
    """A folder for local weights, on a node that can download nothing."""

    def offline(*arguments):
        offline.calls += 1
        raise ConnectionError("no route to the hub")

    offline.calls = 0
    monkeypatch.setenv("PARITY_WEIGHTS", str(tmp_path))
    monkeypatch.setattr(pretrained, "_from_hub", offline)
    monkeypatch.setattr(pretrained, "_from_torchvision", offline)
    monkeypatch.setattr(pretrained, "_failures", {})
    return tmp_path


@pytest.mark.parametrize(("number", "model"), list(enumerate(NETS)))
def test_each_standard_net_takes_a_step(number, model):
    [result] = train_all(runs(model=model, pre_attention=number % 2, **ONE_STEP), CPU).values()
    assert result.state == "finished", result.traceback


@pytest.mark.parametrize("changes", [{"model": "resnet18"}, {"model": "googlenet"}, {"conv_layers": 2}])
def test_declared_work_is_what_tracing_finds(changes):
    declared = work_of(one_run(**changes))._replace(idle_multiply_adds=0)
    assert tuple(declared) == pytest.approx(tuple(trace(one_run(**changes))), rel=0.01)


def test_a_network_that_is_trained_by_colour_is_less_work_but_has_all_its_weights():
    run = one_run(conv_layers=2, kernel_size=1)
    assert work_of(run).parameters == trace(run).parameters
    assert work_of(run).multiply_adds < trace(run).multiply_adds / 5


@pytest.mark.parametrize("pre_attention", [False, True])
def test_a_standard_net_sees_the_image_enlarged_and_normalised(pre_attention):
    run = one_run(model="resnet18", pre_attention=pre_attention)
    module, (images, _) = initial_module(run), ParityImages(run, CPU.device).train(0, 2)
    module.net = torch.nn.Identity()
    large = np.kron(images.expand(2, 3, 14, 14).numpy(), np.ones((16, 16)))
    mean, spread = (np.reshape(values, (3, 1, 1)) for values in ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]))
    assert set(np.unique(large)) == {0, 0.5, 1}
    np.testing.assert_allclose(module(images), (large - mean) / spread, atol=1e-6)


def test_a_standard_net_sees_every_pixel_of_an_image_whose_side_doesnt_divide_224():
    module = initial_module(one_run(model="resnet18", image_size=30))
    module.net = torch.nn.Identity()
    large = module(torch.arange(900.0).view(1, 1, 30, 30))
    assert large.shape == (1, 3, 224, 224) and len(large[0, 0].unique()) == 900


@pytest.mark.parametrize(
    "model",
    [
        {"kernel_size": 1},
        {"init": "sparse", "head": "max"},
        {"model": "pooled_cnn"},
        {"model": "lstm"},
        {"model": "handcrafted", "init": "he"},
        {"model": "svm", "train_set": 60},
    ],
    ids=str,
)
def test_each_family_trains_on_other_images(model):
    images = {"patches": 4, "image_size": 17, "label_noise": 0.1, "pre_attention": True, "eval_images": 16}
    budget = {} if model.get("model") == "svm" else {"train_images": 16, "batch_size": 8}
    [result] = train_all(runs(**model, **images, **budget), CPU).values()
    assert result.state == "finished", result.traceback


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "resnet18", "patches": 4, "pre_attention": True}, "one channel or three"),
        ({"model": "resnet18", "image_size": 225}, "lower image_size"),
        ({"model": "svm", "image_size": 200}, "lower train_set"),
        ({"model": "svm", "image_size": 100, "svm_kernel": "linear"}, "lower image_size"),
        ({"model": "mlp", "task": "parity"}, "takes one vector"),
    ],
)
def test_a_model_refuses_images_that_it_cant_take(settings, message):
    with pytest.raises(UserError, match=message):
        runs(**settings)


def test_a_pretrained_resnet18_starts_from_the_published_weights():
    try:
        path = pretrained.weights_file("resnet18.tv_in1k")
    except UserError as error:
        pytest.skip(str(error))
    pack = Pack(runs(model="resnet18", pretrained=True), CPU)
    ours, published = pack.stepper.weights(0).state_dict, load_file(path)
    assert len(published) > 100 and ours["net.fc.weight"].shape == (2, 512)
    assert all(torch.equal(ours[f"net.{name}"], value) for name, value in published.items() if name[:3] != "fc.")
    assert pack.stepper.provenance == {"weights_sha256": hashlib.sha256(path.read_bytes()).hexdigest()}


def test_weights_that_cant_be_had_fail_their_runs_and_no_others(weights_folder):
    pack = runs(model="resnet18", pretrained=[True, False], seed=[0, 1], **ONE_STEP)
    results = train_all(pack, CPU)
    assert [results[run.id].state for run in pack] == ["failed", "failed", "finished", "finished"]
    assert str(weights_folder / "resnet18.tv_in1k.safetensors") in results[pack[0].id].error
    assert pretrained._from_hub.calls == 1


@pytest.mark.parametrize(
    ("model", "tag", "meant"), [("resnet18", "a1_in1", "a1_in1k"), ("googlenet", "imagenet1k", "imagenet1k_v1")]
)
def test_a_misspelt_tag_is_refused_as_the_sweep_is_declared(model, tag, meant):
    with pytest.raises(UserError, match=f"did you mean {meant}"):
        runs(model=model, pretrained=True, weights=tag)
    assert one_run(model=model, pretrained=True, weights=meant).weights == meant


def test_the_hub_is_told_nothing_of_this_machine_though_timm_imported_it_first(monkeypatch, tmp_path):
    sent = {}
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_TELEMETRY", False)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *_: sent.update(build_hf_headers()) or tmp_path)
    pretrained._from_hub("resnet18.none")
    assert "hf_hub" in sent["user-agent"] and "torch" not in sent["user-agent"]


def test_a_local_file_is_used_only_if_it_holds_every_weight(weights_folder):
    state, path = timm.create_model("resnet18").state_dict(), weights_folder / "resnet18.tv_in1k.safetensors"
    save_file(state, path)
    run = one_run(model="resnet18", pretrained=True)
    assert torch.equal(initial_module(run).net.conv1.weight, state["conv1.weight"])
    del state["layer3.0.conv1.weight"]
    save_file(state, path)
    with pytest.raises(UserError, match="doesn't hold the weights of resnet18"):
        initial_module(run)


def test_googlenet_loads_torchvisions_file_with_its_auxiliary_heads(weights_folder):
    state = torchvision.models.GoogLeNet(init_weights=False).state_dict()
    torch.save(state, weights_folder / "googlenet.imagenet1k_v1.pth")
    module = initial_module(one_run(model="googlenet", pretrained=True))
    assert torch.equal(module.net.conv1.conv.weight, state["conv1.conv.weight"])


def test_evaluation_uses_running_statistics_and_no_dropout_and_changes_nothing():
    pack = Pack(runs(model="googlenet", **ONE_STEP), CPU)
    pack.steps(1)
    before, images = pack.stepper.weights(0).state_dict, pack.members[0].source.draw("validation", 0, 3)[0]
    [loop] = pack.stepper.loops
    with loop.evaluating(), torch.no_grad():
        torch.testing.assert_close(loop.module(images)[:1], loop.module(images[:1]))
    torch.testing.assert_close(pack.stepper.weights(0).state_dict, before, rtol=0, atol=0)
    pack.steps(1)
    assert pack.stepper.weights(0).state_dict["net.conv1.bn.num_batches_tracked"] == 2


@pytest.mark.parametrize(("reads", "length"), [("rows", 14), ("pixels", 196)])
def test_an_lstm_answers_from_the_end_of_each_direction(reads, length):
    run = one_run(model="lstm", reads=reads, lstm_layers=2, bidirectional=True, pre_attention=True, hidden=5)
    module, (images, _) = initial_module(run), ParityImages(run, CPU.device).train(0, 1)
    sequence = torch.stack([images[0, :, row, column] for row in range(14) for column in range(14)]).view(length, -1)
    outputs, _ = module.lstm(sequence)
    torch.testing.assert_close(module(images)[0], module.output(torch.cat([outputs[-1, :5], outputs[0, 5:]])))


def test_an_lstm_in_mixed_precision_follows_float32():
    pack = tiny_runs(model="lstm", bidirectional=True, lstm_layers=2)
    exact, mixed = (Pack(pack, replace(CPU, compute=dtype)).steps(5) for dtype in (torch.float32, torch.bfloat16))
    assert 0 < (exact - mixed).abs().max() < 0.01


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [({"svm_kernel": "poly", "degree": 3}, {"kernel": "poly", "degree": 3, "coef0": 1}), ({"svm_kernel": "rbf"}, {})],
)
def test_svms_on_a_shared_gram_matrix_equal_scikit_learns_own(ours, theirs):
    pack = runs(model="svm", c=[0.1, 10], train_set=600, **ours)
    data = ParityImages(pack[0], CPU.device)
    (images, labels), (fresh, _) = data.train(0, 600), data.validation(0, 100)
    for run, weights, _, summary in svm.fit(pack, images, labels):
        machine = initial_module(run)
        machine.load_state_dict(weights)
        expected = SVC(C=run.c, **theirs).fit(images.flatten(1).double(), labels).decision_function(fresh.flatten(1))
        np.testing.assert_allclose(machine(fresh)[:, 1], expected, atol=5e-3)
        assert summary == {"converged": 1}


@pytest.mark.parametrize("exact", [True, False])
def test_an_svm_learns_the_control_and_names_any_approximation(exact, monkeypatch):
    monkeypatch.setattr(svm_spec, "LARGEST_EXACT_SVM", 3000 if exact else 1000)
    monkeypatch.setattr(svm, "LANDMARKS", 1500)
    run = one_run(model="svm", patch_size=1, encoding="centered", svm_kernel="poly", degree=2, c=10, train_set=3000)
    run = one_run(**run.settings | {"eval_images": 1000})
    result = train_all([run], CPU)[run.id]
    assert result.beats_chance and [point.images for point in result.curve] == [3000]
    assert ("nystroem" in run.name, "Nystroem" in result.environment["method"]) == (not exact,) * 2
