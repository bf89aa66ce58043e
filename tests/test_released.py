"""What release 0.1.0 wrote still opens, and gives that release's results.

`release-0.1.0.zip` was written by commit cb71551, from generated scenes and tiny networks. It has a model of each kind
after one of its two epochs, some with their checkpoints or as exports, and a detector's checkpoint, labels and
predictions. `expected.json` has the best lines that the release predicted, before and after resuming.
"""

import json
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from ipnet_hoi import Detections, Predictor, evaluate, load_model, read_labels, read_predictions, save_model, train
from ipnet_hoi.data.scenes import example_scene, make_scenes
from ipnet_hoi.perception.poses import standing_pose
from ipnet_hoi.perception.queries import load_transformers_detector
from ipnet_hoi.training.dataloaders import Hardware
from ipnet_hoi.training.detector import train_detector

CPU = {"device": "cpu", "bfloat16": False}
MODELS = ["ipnet", "ipnet-hinted", "ipnet-cached", "vspgmn-paper", "vspgmn-ablated", "vspgmn-enriched"]


@pytest.fixture
def expected(tmp_path, monkeypatch):
    def shrink(image):
        return torch.tensor(np.array(image.resize((16, 12)))).permute(2, 0, 1) / 255

    monkeypatch.setattr("ipnet_hoi.ipnet.cached.load_encoder", lambda *_: shrink)
    monkeypatch.chdir(tmp_path)
    with zipfile.ZipFile(Path(__file__).with_name("release-0.1.0.zip")) as archive:
        archive.extractall()
    return json.loads(Path("expected.json").read_text())


def posed(sample):
    boxes = sample.detections
    poses = np.array([standing_pose(box) for box in boxes.boxes]) * boxes.is_person[:, None, None]
    return replace(sample, detections=replace(boxes, poses=poses))


def posed_scenes():
    scenes = make_scenes(8)
    return replace(scenes, samples=[posed(sample) for sample in scenes.samples])


def assert_same_lines(found, lines):
    def by_triplet(records):
        return {json.dumps(record | {"score": None}): record["score"] for record in records}

    ours = by_triplet(found.to_records())
    theirs = by_triplet(lines)
    assert theirs and {key: ours.get(key) for key in theirs} == pytest.approx(theirs, rel=1e-3, abs=1e-6)
    assert found.scores[: len(lines)] == pytest.approx(list(theirs.values()), abs=1e-4)


def predicted(model):
    scene = posed(example_scene())
    boxes = Detections.of(scene.detections.boxes, scene.detections.labels, [0.9, 0.6, 1, 0.4], scene.detections.poses)
    boxes = replace(boxes, features=np.sin(np.arange(32.0)).reshape(4, 8).astype(np.float32))
    return Predictor.load(model, **CPU)(scene.image, boxes, threshold=0)


@pytest.mark.parametrize("name", MODELS)
def test_models_give_the_same_scores_also_once_saved_again(expected, name):
    assert_same_lines(predicted(name), expected[name]["stopped"])
    save_model(load_model(name), "again")
    assert_same_lines(predicted("again"), expected[name]["stopped"])


@pytest.mark.parametrize("name", ["vspgmn-enriched-onnx", "ipnet-hinted-onnx"])
def test_exports_give_the_same_scores(expected, name):
    assert_same_lines(predicted(name), expected[name]["stopped"])
    assert len(Predictor.load(name).detect(example_scene().image)) == 5


def test_the_shipped_hico_model_gives_the_same_scores(expected):
    boxes = Detections.of([[130, 20, 200, 190], [60, 90, 250, 190]], ["person", "horse"], [0.9, 0.8])
    assert_same_lines(Predictor.load("vspgmn-hico", **CPU)(example_scene().image, boxes, 0), expected["vspgmn-hico"])


@pytest.mark.parametrize("name", ["ipnet-hinted", "vspgmn-enriched"])
def test_checkpoints_resume_to_the_same_model(expected, name):
    assert len(train(posed_scenes(), name, resume=True, progress=False, **CPU).history) == 2
    assert_same_lines(predicted(name), expected[name]["finished"])


def test_a_checkpoint_with_dropout_resumes_to_a_like_model(expected):
    "Dropout's masks differ between processors and between versions of PyTorch."
    name = "vspgmn-paper"
    before = predicted(name).scores
    assert len(train(posed_scenes(), name, resume=True, progress=False, **CPU).history) == 2
    after = predicted(name).scores
    finished = [line["score"] for line in expected[name]["finished"]]
    assert after[: len(finished)] == pytest.approx(finished, rel=0.03)
    assert not np.array_equal(after, before)


def test_a_detectors_checkpoint_resumes_to_the_same_weights(expected):
    options = {"resume": True, "hardware": Hardware.of(**CPU), "progress": False}
    train_detector(posed_scenes(), "detector", Path("tuned"), Path("detector-run"), **options)
    weights = load_transformers_detector("tuned")[0].class_labels_classifier.weight[:, 0]
    assert weights.tolist() == pytest.approx(expected["detector-run"], abs=1e-3)


def test_labels_and_predictions_open_whole(expected):
    assert evaluate(read_labels("labels.json"), read_predictions("found")).mean_ap == expected["mean_ap"]
    assert sum(sample.weights.sum() for sample in read_labels("soft.json").samples) == expected["soft_weights"]
