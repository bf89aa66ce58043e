"Zero-shot detectors, untrained, against transformers' own processing."

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from toy_detectors import blotches, save_grounding_dino, save_owl

from ipnet_hoi import InputError, Predictor, load_model, save_model
from ipnet_hoi.data.scenes import make_scenes
from ipnet_hoi.data.simple import save_scenes
from ipnet_hoi.perception.cache import FeatureCache
from ipnet_hoi.perception.detectors import DetectorChoice, load_detector
from ipnet_hoi.perception.devices import PLAIN_CPU
from ipnet_hoi.perception.zero_shot import split_prompts
from ipnet_hoi.predictor.export import export_model


@torch.no_grad()
def stock_result(stock, processor, image, names):
    outputs = stock(**processor(images=image, text=[names], return_tensors="pt"))
    sizes = [(image.height, image.width)]
    (result,) = processor.post_process_grounded_object_detection(outputs, threshold=0, target_sizes=sizes)
    boxes = result["boxes"].numpy().clip(0, image.size * 2)
    is_visible = (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
    return boxes[is_visible], result["scores"].numpy()[is_visible], outputs.logits[0].argmax(-1).numpy()[is_visible]


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("size", [(300, 200), (90, 131)])
def test_owl_equals_the_stock_model(tmp_path, version, size):
    stock, processor = save_owl(tmp_path, version)
    image = blotches(size)
    ours = load_detector(tmp_path, PLAIN_CPU, objects=["Hard_Hat", "drill", "person"])(image)
    boxes, scores, ids = stock_result(stock, processor, image, ["person", "hard hat", "drill"])
    assert ours.boxes == pytest.approx(boxes, abs=0.01)
    assert ours.scores == pytest.approx(scores, abs=1e-4)
    assert ours.labels.tolist() == [["person", "Hard_Hat", "drill"][number] for number in ids]
    assert ours.features is None


def test_owl_runs_at_another_side(tmp_path):
    save_owl(tmp_path)
    detector = load_detector(tmp_path, PLAIN_CPU, side=70, objects=["drill"])
    assert len(detector.run(detector.prepare(blotches((300, 200))))["boxes"]) == 4 * 4


def test_grounding_dino_is_asked_for_every_name_however_many(tmp_path):
    "Each letter is a token here, and the limit of 20 makes two prompts."
    stock, processor = save_grounding_dino(tmp_path, max_text_len=20)
    image = blotches((300, 200))
    ours = load_detector(tmp_path, PLAIN_CPU, objects=["hard hat", "st. bernard", "saw"])(image)
    prompts = [["person", "hard hat"], ["st bernard", "saw"]]
    boxes, scores, tokens = zip(*(stock_result(stock, processor, image, names) for names in prompts), strict=True)
    assert ours.boxes == pytest.approx(np.concatenate(boxes), abs=0.01)

    owners = [
        ["", *["person"] * 6, "", *["hard hat"] * 7, "", ""],
        ["", *["st. bernard"] * 9, "", *["saw"] * 3, "", ""],
    ]
    names = np.concatenate([np.array(own)[best] for own, best in zip(owners, tokens, strict=True)])
    is_word = names != ""  # the stock model may also pick a separator
    assert is_word[:6].any() and is_word[6:].any()
    assert ours.labels[is_word].tolist() == names[is_word].tolist()
    assert ours.scores[is_word] == pytest.approx(np.concatenate(scores)[is_word], abs=1e-4)


@given(st.lists(st.integers(1, 9), max_size=40), st.integers(12, 60))
def test_prompts_hold_each_name_once_and_fit(lengths, limit):
    names = ["x" * length for length in lengths]
    groups = split_prompts(names, lengths, limit)
    assert [name for group in groups for name in group] == names
    assert all(group and 2 + sum(len(name) + 1 for name in group) <= limit for group in groups)


def test_the_cache_tells_questions_apart(tmp_path):
    save_owl(tmp_path / "owl")
    cache = FeatureCache(tmp_path / "cache")
    image = blotches((90, 60))
    load_detector(tmp_path / "owl", PLAIN_CPU, objects=["drill"])(image, cache)
    saws = load_detector(tmp_path / "owl", PLAIN_CPU, objects=["saw"])
    assert saws(image, cache).scores.tolist() == saws(image).scores.tolist()


@pytest.mark.parametrize("save", [save_owl, save_grounding_dino])
def test_a_model_trains_with_one_and_asks_it_for_its_objects(cli, tmp_path, save):
    save_scenes(make_scenes(4), tmp_path)
    save(tmp_path / "asked")
    command = "train labels.json --recipe tiny --epochs 1 --detector asked".split()
    assert "cannot find" not in cli(*command, "--out", "mine").out
    assert "cannot be trained" in cli(*command, "--out", "other", "--train-detector", status=1).err
    (tmp_path / "asked").rename("gone")
    assert Predictor.load("mine").detect.loaded.classes == ("person", "ball", "crate")
    cli("predict", "images", "--model", "mine", "--no-draw")


def test_it_is_asked_for_the_objects_in_the_phrases(tmp_path):
    "It downloads the image-text model."
    save_owl(tmp_path)
    predictor = Predictor.load(detector=tmp_path, verbs="wearing a helmet,riding a horse")
    assert set(predictor.detect.loaded.classes) == {"person", "helmet", "horse"}
    assert "person" in predictor(blotches((120, 90)), threshold=0).detections.labels


def test_export_says_that_it_cannot(tmp_path):
    save_owl(tmp_path / "owl")
    model = load_model("vspgmn-vcoco")
    model.detector = DetectorChoice(str(tmp_path / "owl"))
    save_model(model, tmp_path / "mine")
    with pytest.raises(InputError, match="classes of their own can be exported"):
        export_model(tmp_path / "mine", tmp_path / "onnx")
