"A predictor's steps, and what travels through them."

import numpy as np
import pytest
import supervision
import torch
from PIL import Image

from ipnet_hoi import Detections, InputError, Predictor, load_model
from ipnet_hoi.data.predictions import Predictions
from ipnet_hoi.data.scenes import SCENE_VOCABULARY, example_scene
from ipnet_hoi.examples import toy_detector
from ipnet_hoi.ipnet.family import IPNetConfig
from ipnet_hoi.model import build_model, for_inference
from ipnet_hoi.perception.detectors import DetectorChoice, Selection
from ipnet_hoi.perception.devices import PLAIN_CPU
from ipnet_hoi.predictor.labelling import model_labels
from ipnet_hoi.vspgmn.family import VSPGMNConfig

BLANK = Image.new("RGB", (440, 300))
RIDER = [[130, 20, 200, 190], [60, 90, 290, 290]]


@pytest.fixture
def predictor():
    return Predictor.load("vspgmn-vcoco", device="cpu", bfloat16=False)


def test_an_unknown_class_leaves_later_images_alone(predictor, monkeypatch):
    model = load_model("vspgmn-vcoco")
    horse = model.network.words[model.vocabulary.object_ids(["horse"])]
    monkeypatch.setattr("ipnet_hoi.vspgmn.family.word_vectors", lambda names, *_: horse.expand(len(names), -1))
    steps = dict(vars(predictor))
    before, pony, mule, after = (
        predictor(BLANK, Detections.of(RIDER, ["person", name]), 0) for name in ["horse", "pony", "mule", "horse"]
    )
    assert after.to_records() == before.to_records() and after.vocabulary == model.vocabulary
    assert vars(predictor) == steps and "pony" not in mule.vocabulary.objects

    together = Predictions.of({"a": pony, "b": mule, "c": after}).found
    assert {"ride pony", "ride mule", "ride horse"} <= set(together.phrases)
    assert model_labels([pony, mule, after], "a model").vocabulary.objects[-2:] == ("pony", "mule")


def test_ids_and_data_come_through_selection(predictor):
    theirs = supervision.Detections(
        np.array([[0, 0, 9, 9], *RIDER[::-1]], dtype=float),
        confidence=np.array([0.01, 0.8, 0.9]),
        tracker_id=np.array([5, 41, 7]),
        data={"class_name": np.array(["cup", "horse", "person"]), "zone": ["a", "b", "c"]},
    )
    rides = predictor(BLANK, theirs).filter(verb="ride")
    assert rides.detections.ids[rides.human_rows].tolist() == [7]
    assert rides.detections.data["zone"][rides.object_rows].tolist() == ["b"]
    assert rides.to_supervision().tracker_id.tolist() == [7, 41]


def test_two_people_with_one_box_stay_two(predictor):
    twins = Detections.of([RIDER[0], *RIDER], ["person", "person", "horse"])
    assert sorted(predictor(BLANK, twins, 0.05).filter(verb="ride").human_rows) == [0, 1]


def test_certainty_is_a_field(predictor):
    boxes = [RIDER[0], *RIDER], ["person", "person", "horse"], [1, 1, 0.01]
    assert len(predictor(BLANK, Detections.of(*boxes, certain=False)).detections) == 1
    assert len(predictor(BLANK, Detections.of(*boxes, certain=True)).detections) == 3


def test_a_step_is_replaced_on_a_copy(predictor):
    quiet = predictor.with_steps(
        detect=lambda image: Detections.of(RIDER, ["person", "horse"]), report=lambda x, _: x[:1]
    )
    assert len(quiet(BLANK)) == 1 and predictor.report is not quiet.report
    with pytest.raises(InputError, match="no step detector"):
        predictor.with_steps(detector=None)


def test_a_model_on_roi_features_gets_them_whatever_the_detector_describes(tmp_path, monkeypatch):
    monkeypatch.setattr("ipnet_hoi.vspgmn.transform.load_encoder", lambda *_: lambda image: torch.full((32, 4, 4), 7.0))
    toy_detector(tmp_path)  # whose own features are 32 wide too
    model = build_model(VSPGMNConfig("an encoder", 32, "", 8, 32, 8, (4, 4)), SCENE_VOCABULARY)
    model.detector = DetectorChoice(str(tmp_path), selection=Selection(0, 0))
    features = Predictor(model)(example_scene().image).detections.features
    assert len(features) and features == pytest.approx(7)


@pytest.mark.parametrize("backbone", ["repvit_m0_9", "resnet18", "vit_tiny_patch16_224"])
def test_speed_ups_keep_the_logits(backbone):
    torch.manual_seed(0)
    model = build_model(IPNetConfig(backbone, size=64), SCENE_VOCABULARY, pretrained=False)
    samples = [example_scene()] * 2
    model.network(model.inputs(samples))  # statistics for the norms
    fast = for_inference(model, PLAIN_CPU)
    assert len(list(fast.network.buffers())) < len(list(model.network.buffers()))
    torch.testing.assert_close(fast.infer(samples)["logits"], model.infer(samples)["logits"], atol=1e-3, rtol=0)
