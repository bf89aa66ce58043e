"fastai's methods and callbacks, each for its effect, on both families."

import json
import math
import os
import pickle
import subprocess
import sys
from dataclasses import replace

import matplotlib
import matplotlib.pyplot as plt
import pytest
import torch
from fastai.callback.core import Callback
from fastai.callback.progress import CSVLogger
from fastai.callback.tracker import EarlyStoppingCallback, SaveModelCallback
from fastai.data.core import DataLoaders
from fastai.learner import Learner
from fastai.optimizer import Adam
from hypothesis import given
from hypothesis import strategies as st
from launching import torchrun

from ipnet_hoi import Checkpoint, InputError, Predictor, evaluate, hoi_dataloaders, hoi_learner, load_model
from ipnet_hoi.data.scenes import example_scene, make_scenes
from ipnet_hoi.data.simple import save_scenes
from ipnet_hoi.examples import TINY_GRAPH, TINY_IPNET
from ipnet_hoi.model.augmentation import Augmentation
from ipnet_hoi.model.perturbation import BoxNoise
from ipnet_hoi.perception.devices import Placement
from ipnet_hoi.training import dataloaders
from ipnet_hoi.training.batches import split_batch
from ipnet_hoi.training.recipes import RECIPES, Recipe, Schedule
from ipnet_hoi.vspgmn.family import VSPGMNConfig

matplotlib.use("Agg")

SCHEDULE = Schedule(epochs=2, batch_size=4, lr=3e-3)
FAMILIES = {
    "ipnet": Recipe(replace(TINY_IPNET, size=48), Augmentation(), SCHEDULE),
    "vspgmn": Recipe(VSPGMNConfig("", 16, "", 8, 16, 16, (4, 8), dropout=0.1), BoxNoise(), SCHEDULE),
    "enriched": Recipe(TINY_GRAPH, BoxNoise(), SCHEDULE),
}
CPU = {"device": "cpu", "bfloat16": False}
SCENES = make_scenes(20)


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    plt.close("all")


@pytest.fixture(params=FAMILIES)
def dls(request):
    return hoi_dataloaders(SCENES, FAMILIES[request.param], holdout=0.2, **CPU)


@pytest.fixture
def learn(dls):
    return hoi_learner(dls, progress=False)


def weights(learn):
    return {name: tensor.detach().clone() for name, tensor in learn.model.named_parameters()}


def moved(learn, before):
    "The largest change of each parameter."
    return {name: (tensor - before[name]).abs().max().item() for name, tensor in weights(learn).items()}


def captions():
    return [text.get_text() for ax in plt.gcf().axes for text in ax.texts]


def test_they_are_fastais_own(dls, learn):
    assert isinstance(dls, DataLoaders) and isinstance(learn, Learner)
    assert (dls.train.n, dls.valid.n, dls.bs) == (16, 4, 4)
    assert b"torch.nn" not in pickle.dumps(dls.train)  # what a worker is sent


def test_show_batch_draws_the_labels(dls):
    dls.show_batch(max_n=16, ncols=4)
    assert sum(bool(ax.images) for ax in plt.gcf().axes) == 16
    assert any("wave" in caption for caption in captions())


def test_the_learning_rate_counts(dls):
    largest = {}
    for lr in [1e-9, 1e-2]:
        learn = hoi_learner(dls, progress=False)
        before = weights(learn)
        learn.fit(1, lr=lr)
        largest[lr] = max(moved(learn, before).values())
    assert largest[1e-9] < 1e-6 and largest[1e-2] > 1e-2


def test_one_cycle_rises_falls_and_learns(learn):
    loss_before, _ = learn.validate()
    learn.fit_one_cycle(3, 1e-2)
    rates = learn.recorder.lrs
    assert max(rates) == pytest.approx(1e-2, rel=0.05) and rates[0] < 1e-3 and rates[-1] < 1e-3
    assert learn.recorder.hps["mom"][0] == pytest.approx(0.95) and min(learn.recorder.hps["mom"]) < 0.86
    training, validation = learn.recorder.plot_loss(skip_start=0).lines
    assert len(training.get_ydata()) == 12 and len(validation.get_ydata()) == 3
    assert learn.validate()[0] < loss_before


def test_lr_find_suggests_a_rate_and_leaves_no_trace(dls, tmp_path):
    learn = hoi_learner(dls, Checkpoint("run"), progress=False)
    before = weights(learn)
    assert 1e-7 < learn.lr_find(num_it=30, show_plot=False).valley < 10
    assert max(moved(learn, before).values()) == 0
    assert learn.history == [] and not (tmp_path / "run").exists()


def test_freezing_holds_the_body_and_fine_tune_frees_it(learn):
    learn.freeze()
    frozen = [name for name, tensor in learn.model.named_parameters() if not tensor.requires_grad]
    summary = str(learn.summary())
    trainable = sum(tensor.numel() for tensor in learn.model.parameters() if tensor.requires_grad)
    assert f"Total trainable params: {trainable:,}" in summary
    assert f"Total params: {sum(tensor.numel() for tensor in learn.model.parameters()):,}" in summary

    before = weights(learn)
    learn.fit(1)
    changes = moved(learn, before)
    assert frozen and max(changes[name] for name in frozen) == 0 < max(changes.values())

    learn.fine_tune(1)
    changes = moved(learn, before)
    assert 0 < max(changes[name] for name in frozen) < max(changes.values())
    assert len(learn.history) == 3


def test_validate_and_get_preds_agree_with_evaluate(learn):
    learn.fit(2, 1e-2)
    predicted, true = learn.get_preds()
    labels = learn.dls.valid.dataset.labels
    assert [own.links.tolist() for own in true] == [sample.links.tolist() for sample in labels.samples]
    report = evaluate(labels, {sample.name: own for sample, own in zip(labels.samples, predicted, strict=True)})
    assert learn.validate()[1] == report.mean_ap == learn.history[-1].mean_ap
    assert len(learn.get_preds(ds_idx=0)[0]) == 16 and len(learn.history) == 2


def test_show_results_draws_labels_beside_predictions(learn):
    learn.fit(2, 1e-2)
    learn.hoi_model.config = replace(learn.hoi_model.config, threshold=1e-6)
    learn.show_results(max_n=4)
    axes = plt.gcf().axes
    assert len(axes) == 8 and any(ax.texts for ax in axes[::2]) and any(ax.texts for ax in axes[1::2])


class Sabotage(Callback):
    "Ruins the weights in every epoch after the first."

    def after_train(self):
        if self.learn.epoch == 0:
            self.best = weights(self.learn)
        else:
            for tensor in self.learn.model.parameters():
                tensor.data += 0.3


def test_the_best_epoch_is_kept_and_a_bad_run_stops(dls, tmp_path):
    sabotage = Sabotage()
    callbacks = [sabotage, SaveModelCallback(), EarlyStoppingCallback(patience=2), CSVLogger(), Checkpoint("run")]
    learn = hoi_learner(dls, callbacks, progress=False)
    learn.fit(9)
    assert len(learn.history) == 3
    assert max(moved(learn, sabotage.best).values()) == 0
    torch.testing.assert_close(load_model("run").network.state_dict(), learn.model.state_dict())
    table = learn.csv_logger.read_log()
    assert list(table.columns) == ["epoch", "train_loss", "valid_loss", "mAP", "time"]
    assert table["valid_loss"].tolist() == pytest.approx([epoch.valid_loss for epoch in learn.history], nan_ok=True)


def test_a_second_fit_is_saved(dls, tmp_path):
    learn = hoi_learner(dls, Checkpoint("run"), progress=False)
    learn.fit(1)
    learn.fit(2)
    assert [epoch["epoch"] for epoch in json.loads((tmp_path / "run/history.json").read_text())] == [1, 2, 3]
    torch.testing.assert_close(load_model("run").network.state_dict(), learn.model.state_dict(), atol=0, rtol=0)


def test_a_predictor_is_a_copy_that_equals_the_saved_model(learn):
    learn.fit(1)
    scene = example_scene()
    predictor = learn.to_predictor()
    learn.export("mine")
    learn.fit(1)
    ours, saved = (each(scene.image, scene.detections, 0) for each in (predictor, Predictor.load("mine", **CPU)))
    assert ours.scores == pytest.approx(saved.scores)


class Interrupt(Callback):
    "Raises in the middle of a forward pass, once `epochs` are done."

    def __init__(self, epochs):
        self.epochs = epochs

    def after_pred(self):
        if len(self.learn.history) == self.epochs and self.learn.iter == 1:
            raise KeyboardInterrupt


@pytest.mark.parametrize("epochs", [0, 1, 2])
@pytest.mark.parametrize("options", [{}, {"opt_func": Adam}], ids=["adamw", "fastai-adam"])
def test_fine_tune_resumes_exactly(epochs, options):
    dls = hoi_dataloaders(SCENES, FAMILIES["vspgmn"], **CPU)
    unbroken = hoi_learner(dls, progress=False, **options)
    unbroken.fine_tune(2)
    with pytest.raises(KeyboardInterrupt):
        hoi_learner(dls, [Checkpoint("run"), Interrupt(epochs)], progress=False, **options).fine_tune(2)
    resumed = hoi_learner(dls, Checkpoint("run", resume=True), progress=False, **options)
    resumed.fine_tune(2)
    assert max(moved(resumed, weights(unbroken)).values()) == 0
    assert len(resumed.history) == 3


@pytest.mark.parametrize("precision", ["to_bf16", "to_fp16"])
def test_mixed_precision_learns_also_after_an_interruption(precision):
    learn = getattr(hoi_learner(hoi_dataloaders(SCENES, FAMILIES["enriched"], **CPU), progress=False), precision)()
    dtypes = set()
    learn.model.body.cues.word.register_forward_hook(lambda module, inputs, output: dtypes.add(output.dtype))
    with pytest.raises(KeyboardInterrupt):
        learn.fit(1, cbs=Interrupt(0))
    assert not torch.is_autocast_enabled("cpu")
    loss_before, _ = learn.validate()
    learn.fit(4, 1e-2)
    assert dtypes == {torch.bfloat16 if precision == "to_bf16" else torch.float16}
    assert (learn.half_precision.loss_scaler.get_scale() > 1) == (precision == "to_fp16")
    assert learn.validate()[0] < 0.8 * loss_before


def test_a_gpu_without_bfloat16_gets_float16(monkeypatch):
    monkeypatch.setattr(Placement, "of", lambda device, bfloat16: Placement(torch.device("cuda"), bool(bfloat16)))
    dtypes = [dataloaders.Hardware.of(bfloat16=asked).dtype for asked in (None, False, True)]
    assert dtypes == [torch.float16, torch.float32, torch.bfloat16]


def test_another_backbone_is_one_argument():
    dls = hoi_dataloaders(SCENES, replace(RECIPES["small"], model=replace(RECIPES["small"].model, size=64)), **CPU)
    learn = hoi_learner(dls, backbone="mobilenetv3_small_050", pretrained=False, progress=False)
    learn.fit(1)
    learn.export("mine")
    assert load_model("mine").config.backbone == "mobilenetv3_small_050"
    assert dls.plan.recipe.model.backbone == "resnet18.a1_in1k"
    with pytest.raises(InputError, match="not a timm model"):
        hoi_learner(dls, backbone="resnet19")


def test_a_label_file_brings_its_photographs_and_the_table_is_printed(tmp_path, capsys):
    save_scenes(SCENES, tmp_path)
    hoi_learner(hoi_dataloaders("labels.json", recipe="tiny", holdout=0.2, bs=8), cbs=[]).fit(1)
    heading, row = (line.split() for line in capsys.readouterr().out.splitlines() if line.strip())
    assert heading == ["epoch", "train_loss", "valid_loss", "mAP", "time"] and 0 <= float(row[3]) <= 1


@given(st.integers(1, 64), st.integers(2, 16), st.integers(1, 8))
def test_batches_are_split_evenly(extra, micro_batch, processes):
    shares = split_batch(processes + extra, micro_batch, processes)
    sizes = [len(part) for own in shares for part in own]
    assert sorted(position for own in shares for part in own for position in part) == list(range(processes + extra))
    assert len({len(own) for own in shares}) == 1
    assert max(sizes) <= micro_batch and max(sizes) - min(sizes) <= 1


PROGRAM = """
import multiprocessing, sys
from dataclasses import replace
import numpy as np, torch
from fastai.callback.tracker import EarlyStoppingCallback
from ipnet_hoi import hoi_dataloaders, hoi_learner
from ipnet_hoi.data.scenes import make_scenes
from ipnet_hoi.examples import TINY_GRAPH
from ipnet_hoi.ipnet import cached
from ipnet_hoi.training.recipes import RECIPES

def fake_encoder(*_):
    def encode(image):
        print("encoded", flush=True)
        return torch.tensor(np.array(image.resize((8, 6)))).permute(2, 0, 1) / 255
    return encode

if __name__ == "__main__":
    cached.load_encoder = fake_encoder  # a spawned worker that ran an encoder would not get this one
    hinted = RECIPES["ipnet-vcoco"]
    hinted = replace(hinted, model=replace(hinted.model, encoder_side=64, encoder_width=3, neck=8, size=64))
    options = {"bs": 5, "micro_batch": 2, "device": "cpu", "bfloat16": False, "cache": sys.argv[1] + "-cache"}
    multiprocessing.set_start_method("spawn", force=True)  # importing fastai has chosen fork
    for workers in map(int, sys.argv[2:]):
        dls = hoi_dataloaders(make_scenes(13), hinted, num_workers=workers, **options)
        learn = hoi_learner(dls, EarlyStoppingCallback(monitor="mAP"), progress=False)
        learn.fit(1)
        learn.export(f"{sys.argv[1]}-{workers}")
        if not workers:
            print("result", learn.history[-1].valid_loss, len(learn.get_preds()[0]), flush=True)
"""


def test_two_spawned_workers_change_nothing(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, "program.py", "run", "0", "2"]
    result = subprocess.run(command, env=os.environ | {"OMP_NUM_THREADS": "1"}, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("encoded") == 13
    torch.testing.assert_close(
        *(load_model(f"run-{workers}").network.state_dict() for workers in (0, 2)), atol=0, rtol=0
    )


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
def test_two_processes_share_the_first_pass_and_the_validation(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    printed = torchrun("program.py", "run", "0")
    assert printed.count("encoded") == 13
    first, second = (part.split()[:2] for part in printed.split("result")[1:])
    assert first == second and math.isfinite(float(first[0])) and first[1] == "3"
