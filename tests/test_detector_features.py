"A model reads only the features of the detector weights that it learned."

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from toy_detectors import blotches, save_toy

from ipnet_hoi import Predictor, hoi_dataloaders, load_model, save_model, train
from ipnet_hoi.data.scenes import make_scenes
from ipnet_hoi.examples import TINY_GRAPH
from ipnet_hoi.model import unlabelled
from ipnet_hoi.perception.detectors import DetectorChoice, Selection, load_detector
from ipnet_hoi.perception.devices import PLAIN_CPU
from ipnet_hoi.perception.queries import DEFAULT_DETECTOR, DEFAULT_FINGERPRINT, load_transformers_detector
from ipnet_hoi.training.recipes import load_recipe

CPU = {"device": "cpu", "bfloat16": False}
SCENE_CLASSES = {0: "person", 1: "ball", 2: "crate"}
IMAGE = blotches((120, 90))
RECIPE = replace(load_recipe("vspgmn-vcoco", epochs=1), model=replace(TINY_GRAPH, visual="detector", visual_width=32))


def reads_features(predictor, detections=None):
    sample = unlabelled(IMAGE, predictor.detect(IMAGE) if detections is None else detections)
    assert len(sample.given)
    return bool(np.isfinite(predictor.model.inputs([sample])["features"].numpy()).all())


def trains_on_features(**what):
    dls = hoi_dataloaders(make_scenes(4), RECIPE, holdout=None, progress=False, **what, **CPU)
    samples = dls.train.dataset.labels.samples
    assert all(sample.detected is not None for sample in samples)
    return any(sample.detected.features is not None for sample in samples)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    "Two detectors of the same width, a copy of the first that was saved anew, and a model that learned the first."
    folder = tmp_path_factory.mktemp("features")
    save_toy("deformable-detr", folder / "first", id2label=SCENE_CLASSES)
    save_toy("deformable-detr", folder / "second", id2label=SCENE_CLASSES, seed=1)
    for part in load_transformers_detector(folder / "first"):
        part.save_pretrained(folder / "copy", max_shard_size="50KB")
    train(make_scenes(4), folder / "model", RECIPE, detector=folder / "first", progress=False, **CPU)
    return folder


@pytest.mark.parametrize(("detector", "is_read"), [(None, True), ("copy", True), ("second", False)])
@pytest.mark.parametrize("is_on_record", [True, False])
def test_predicting(folder, tmp_path, detector, is_read, is_on_record):
    save_model(load_model(folder / "model"), tmp_path)
    if not is_on_record:  # as release 0.1.0 wrote it
        card = json.loads((tmp_path / "model.json").read_text())
        assert card["detector"].pop("learned")
        (tmp_path / "model.json").write_text(json.dumps(card))
    assert reads_features(Predictor.load(tmp_path, detector=detector and folder / detector, **CPU)) == is_read


def test_features_that_the_caller_brings_from_another_detector_are_dropped(folder):
    predictor = Predictor.load(folder / "model", **CPU)
    assert reads_features(predictor, Selection(0, 0)(load_detector(folder / "copy", PLAIN_CPU)(IMAGE)))
    assert not reads_features(predictor, Selection(0, 0)(load_detector(folder / "second", PLAIN_CPU)(IMAGE)))


def test_other_weights_under_the_same_name_are_noticed(folder, tmp_path):
    save_model(load_model(folder / "model"), tmp_path)
    shutil.copy(folder / "second/model.safetensors", tmp_path / "detector")
    assert not reads_features(Predictor.load(tmp_path, **CPU))


def test_training(folder):
    assert trains_on_features(detector=folder / "second")
    assert trains_on_features(init=folder / "model", detector=folder / "copy")
    assert not trains_on_features(init=folder / "model", detector=folder / "second")
    assert not trains_on_features(init=folder / "model", detector=DetectorChoice(str(folder / "second")))


def test_a_model_that_was_tuned_for_another_detector_remembers_the_first(folder, tmp_path):
    what = {"init": folder / "model", "detector": folder / "second", "progress": False, **CPU}
    train(make_scenes(4), tmp_path, RECIPE, **what)
    train(make_scenes(4), tmp_path, resume=True, epochs=2, progress=False, **CPU)
    assert not reads_features(Predictor.load(tmp_path, **CPU))
    assert reads_features(Predictor.load(tmp_path, detector=folder / "first", **CPU))


def test_a_model_that_never_saw_features_is_given_none(tmp_path):
    save_toy("deformable-detr", tmp_path / "cats")  # which cannot find balls, and so does not run in training
    train(make_scenes(4), tmp_path / "model", RECIPE, detector=tmp_path / "cats", progress=False, **CPU)
    assert not reads_features(Predictor.load(tmp_path / "model", **CPU))


def test_features_that_the_caller_made_are_taken_for_the_named_detectors():
    scenes = make_scenes(4)
    samples = [
        replace(sample, detected=replace(sample.detections, features=np.ones((len(sample.detections), 32), np.float32)))
        for sample in scenes.samples
    ]
    model = train(replace(scenes, samples=samples), recipe=RECIPE, progress=False, **CPU).model
    assert model.detector == DetectorChoice()


def test_a_copy_of_the_default_detector_is_the_default_detector(tmp_path):
    "It downloads the detector."
    for part in load_transformers_detector(DEFAULT_DETECTOR):
        part.save_pretrained(tmp_path)
    copied = Predictor.load("vspgmn-vcoco", detector=tmp_path, side=128, **CPU)
    default = load_detector(DEFAULT_DETECTOR, PLAIN_CPU, 128)
    assert copied.detect.loaded.fingerprint == DEFAULT_FINGERPRINT
    assert np.array_equal(copied.detect(IMAGE).features, default(IMAGE).features)
    assert reads_features(copied)
    assert default.settings == (DEFAULT_DETECTOR, 128, False)  # the key of caches that users already have
