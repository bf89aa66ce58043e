import errno
import glob
import json
import os
import shutil
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import pytest
import torch
from launching import torchrun
from PIL import ImageOps

from ipnet_hoi import InputError, load_model, load_vocabulary, train
from ipnet_hoi.core.files import locked
from ipnet_hoi.core.records import Detections, Labels, Sample
from ipnet_hoi.data.scenes import SCENE_VOCABULARY, make_scene, make_scenes
from ipnet_hoi.data.simple import save_scenes
from ipnet_hoi.examples import TINY_GRAPH, toy_detector
from ipnet_hoi.model import build_model, saved
from ipnet_hoi.model.augmentation import Augmentation
from ipnet_hoi.model.batches import collate
from ipnet_hoi.model.perturbation import BoxNoise
from ipnet_hoi.training import checkpoint
from ipnet_hoi.training.recipes import RECIPES, Recipe, Schedule

POINTS = replace(RECIPES["tiny"], variation=Augmentation(), schedule=Schedule(3, 4, 1e-3, validations=1))
GRAPH = Recipe(replace(TINY_GRAPH, dropout=0.2), BoxNoise(), POINTS.schedule)
QUIET = {"progress": False, "bfloat16": False, "device": "cpu"}


def assert_same_weights(one, other, **tolerance):
    torch.testing.assert_close(
        one.network.state_dict(), other.network.state_dict(), **(tolerance or {"atol": 0, "rtol": 0})
    )


@pytest.mark.parametrize("recipe", [POINTS, GRAPH], ids=["ipnet", "vspgmn"])
def test_a_run_that_meets_a_full_disk_resumes_to_the_same_weights(tmp_path, monkeypatch, recipe):
    labels = make_scenes(12)
    write = saved.save_file
    calls = []
    unbroken = train(labels, None, recipe, **QUIET).model

    def fills_up(tensors, path, notes):
        write(tensors, path, notes)
        calls.append(path)
        if sum("checkpoint" in each.name for each in calls) > 2:  # the start and the first epoch are saved
            path.write_bytes(path.read_bytes()[:999])
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(saved, "save_file", fills_up)
        patch.setattr(checkpoint, "_LONGEST_WAIT", 0)
        train(labels, tmp_path, recipe, **QUIET)
    assert len(json.loads((tmp_path / "history.json").read_text())) == 1
    train(labels, tmp_path, resume=True, **QUIET)
    assert_same_weights(load_model(tmp_path), unbroken)


def test_a_killed_command_resumes_to_the_same_weights(cli, tmp_path):
    save_scenes(make_scenes(32), tmp_path)
    arguments = ["train", "labels.json", "--recipe", "tiny", "--epochs", "8", "--no-bfloat16", "--device", "cpu"]
    threads = {"OMP_NUM_THREADS": str(torch.get_num_threads())}
    command = [sys.executable, "-m", "ipnet_hoi", *arguments, "--out", "killed"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | threads) as process:
        next(line for line in process.stdout if line.startswith(b"1 "))
        time.sleep(0.1)
        process.kill()
    assert "--resume" in cli(*arguments, "--out", "killed", status=1).err
    assert "\n0 " not in cli(*arguments, "--out", "killed", "--resume").out
    cli(*arguments, "--out", "unbroken")
    assert_same_weights(load_model("killed"), load_model("unbroken"))


EXACT = replace(
    GRAPH, model=TINY_GRAPH, schedule=Schedule(2, 7, 1e-3, validations=1)
)  # no dropout, and no poses to norm


def test_accumulated_gradients_equal_those_of_the_whole_batch():
    whole, parts = (train(make_scenes(21), None, EXACT, micro_batch=size, **QUIET).model for size in (None, 3))
    assert_same_weights(whole, parts, atol=2e-4, rtol=0)


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
def test_two_processes_train_and_predict_like_one(cli, tmp_path):
    save_scenes(make_scenes(21), tmp_path)
    saved.save_model(train(make_scenes(7), None, EXACT, epochs=1, **QUIET).model, "start")
    arguments = "train labels.json --init start --epochs 2 --batch-size 7 --micro-batch 3 --no-bfloat16".split()
    torchrun("-m", "ipnet_hoi", *arguments, "--out", "two")
    cli(*arguments, "--out", "one", "--device", "cpu")
    assert_same_weights(load_model("two"), load_model("one"), atol=2e-4, rtol=0)
    assert not torch.allclose(
        *(load_model(name).network.body.readout.pair.whole.weight for name in ["two", "start"]), atol=1e-3
    )

    arguments = "predict images --model one --detections labels.json --threshold 0 --no-draw --no-bfloat16".split()
    torchrun("-m", "ipnet_hoi", *arguments, "--out", "found2")
    cli(*arguments, "--out", "found1")
    one, two = (
        sorted(line.split('"score"')[0] for line in (tmp_path / name / "predictions.jsonl").open())
        for name in ["found1", "found2"]
    )
    assert one == two and glob.glob("found2/*") == [os.path.join("found2", "predictions.jsonl")]


@pytest.mark.parametrize("bfloat16", [False, True])
def test_odd_batches_have_finite_gradients(bfloat16):
    model = build_model(POINTS.model, SCENE_VOCABULARY)
    scene = make_scene(5)
    flat = replace(scene, detections=Detections.of([[9, 9, 9, 9]] * 4, scene.detections.labels))
    for sample in [scene, scene.with_links(np.arange(0)), flat]:
        inputs, targets = (collate([part]) for part in model.transform.example(sample, Augmentation(), 0))
        with torch.autocast("cpu", enabled=bfloat16):
            outputs = model.network(inputs)
        loss = model.loss(outputs, targets)
        loss.backward()
        assert loss.isfinite() and all(weights.grad.isfinite().all() for weights in model.network.parameters())


def test_a_nan_stops_the_run_and_keeps_the_last_good_checkpoint(tmp_path):
    with pytest.raises(FloatingPointError, match="scene_"):
        train(make_scenes(8), tmp_path, POINTS, lr=1e30, **QUIET)
    assert all(tensor.isfinite().all() for tensor in load_model(tmp_path).network.state_dict().values())


def test_only_the_same_run_is_resumed(tmp_path):
    scenes = make_scenes(8)
    start, other_start = (train(scenes, None, GRAPH, epochs=1, seed=seed, **QUIET).model for seed in (1, 2))
    toy_detector(tmp_path / "toy")
    first = {"labels": scenes, "out": tmp_path / "run", "recipe": GRAPH, "init": start, "detector": tmp_path / "toy"}
    train(**first, epochs=1, **QUIET)

    shutil.copytree(tmp_path / "toy", tmp_path / "changed")
    (tmp_path / "changed/config.json").write_text((tmp_path / "toy/config.json").read_text().replace("sofa", "cat"))
    mirrored = replace(scenes, samples=[replace(each, image=ImageOps.mirror(each.image)) for each in scenes.samples])
    refusals = [
        ({"labels": make_scenes(9)}, "other labels"),
        ({"labels": mirrored}, "other photographs"),
        ({"lr": 0.5}, "other settings"),
        ({"recipe": replace(GRAPH, variation=None)}, "other settings"),
        ({"init": other_start}, "another model to start from"),
        ({"detector": tmp_path / "changed"}, "another detector"),
        ({"detector": "facebook/detr-resnet-50"}, "another detector"),
    ]
    for change, message in refusals:
        with pytest.raises(InputError, match=f"^{tmp_path}.*{message}"):
            train(**first | change, resume=True, **QUIET)

    assert len(train(**first, resume=True, epochs=2, **QUIET).history) == 2
    run = train(scenes, tmp_path / "run", resume=True, epochs=3, **QUIET)  # nothing else need be said again
    assert len(run.history) == 3 and "starting from a model" in load_model(tmp_path / "run").trained_on
    with pytest.raises(InputError, match="has already had 3 epochs"):
        train(scenes, tmp_path / "run", resume=True, epochs=2, **QUIET)


def test_a_second_training_into_one_folder_is_refused(cli, tmp_path):
    save_scenes(make_scenes(8), tmp_path)
    with locked(tmp_path / "run"):
        assert "another run" in cli("train", "labels.json", "--out", "run", "--recipe", "tiny", status=1).err
    assert not (tmp_path / "run/model.json").exists()


def test_absent_and_broken_photographs(cli, tmp_path):
    save_scenes(make_scenes(10), tmp_path)
    (tmp_path / "images/scene_00001.png").unlink()
    said = cli("train", "labels.json", "--out", "a", "--recipe", "tiny", "--epochs", 1).out
    assert "9 of 10 images; 1 are absent" in said
    assert said.index("cannot find ball, crate") < said.index("train_loss")
    (tmp_path / "images/scene_00002.png").write_text("not a photograph")
    assert "scene_00002.png" in cli("train", "labels.json", "--out", "b", "--recipe", "tiny", status=1).err


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda card: card.update(format_version=99), "upgrade"),
        (lambda card: card["config"].update(center_pool=False), "do not fit"),
        (lambda card: card["config"].update(size="big"), "size"),
        (lambda card: card.pop("vocabulary"), "vocabulary"),
    ],
)
def test_a_model_that_does_not_fit_is_refused(tmp_path, change, message):
    saved.save_model(build_model(POINTS.model, SCENE_VOCABULARY), tmp_path)
    change(card := json.loads((tmp_path / "model.json").read_text()))
    (tmp_path / "model.json").write_text(json.dumps(card))
    with pytest.raises(InputError, match=message):
        load_model(tmp_path)


def test_near_equal_hico_boxes_are_one_person_in_training():
    hico = load_vocabulary("hico")
    boxes = Detections.of(
        [[0, 0, 40, 90], [10, 50, 90, 99], [1, 1, 41, 91], [11, 51, 91, 99]], ["person", "bicycle"] * 2
    )
    ride, hold = hico.action_ids(["ride", "hold"])
    labels = Labels(hico, [Sample("a.jpg", (100, 100), boxes, np.array([[0, ride, 1], [2, hold, 3]]))])
    (seen,) = train(labels, None, GRAPH, epochs=1, **QUIET).report.labels.samples
    assert len(seen.detections) == 2 and sorted(seen.links.tolist()) == [[0, hold, 1], [0, ride, 1]]


def test_frozen_features_are_computed_once(tmp_path, monkeypatch):
    looks = []

    def encoder(*_):
        return lambda image: looks.append(image) or torch.tensor(np.array(image.resize((8, 6)))).permute(2, 0, 1) / 255

    monkeypatch.setattr("ipnet_hoi.ipnet.cached.load_encoder", encoder)
    config = replace(RECIPES["ipnet-vcoco"].model, encoder_side=64, encoder_width=3, neck=8, size=128)
    run = train(make_scenes(8), tmp_path, replace(POINTS, model=config), **QUIET)
    assert len(looks) == 8 and len(list((tmp_path / "cache").iterdir())) == 8
    damaged = next((tmp_path / "cache").iterdir())
    damaged.write_bytes(damaged.read_bytes()[:-2] + b"no")
    again = train(make_scenes(8), None, replace(POINTS, model=config), cache=tmp_path / "cache", **QUIET)
    assert len(looks) == 9
    assert_same_weights(again.model, run.model)
