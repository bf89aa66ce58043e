"Detectors of several families, untrained, against transformers' own processing."

import numpy as np
import pytest
import torch
import transformers as hf

from ipnet_hoi import load_model
from ipnet_hoi.data.scenes import example_scene, make_scenes
from ipnet_hoi.data.simple import save_scenes
from ipnet_hoi.examples import toy_detector
from ipnet_hoi.perception.detectors import load_detector
from ipnet_hoi.perception.devices import Placement

NAMES = {"id2label": {0: "person", 1: "motorbike", 2: "cat"}}
SMALL = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 1, "num_queries": 6, **NAMES}
SIZE = {"shortest_edge": 192, "longest_edge": 320}


def resnet(kind, *stages):
    return kind(embedding_size=8, hidden_sizes=[8, 8, 16, 16], depths=[1] * 4, out_features=list(stages))


FAMILIES = {
    "conditional-detr": lambda: (
        hf.ConditionalDetrConfig(backbone_config=resnet(hf.ResNetConfig, "stage4"), **SMALL),
        hf.ConditionalDetrImageProcessor(size=SIZE),
    ),
    "rt-detr": lambda: (
        hf.RTDetrConfig(
            backbone_config=resnet(hf.RTDetrResNetConfig, "stage2", "stage3", "stage4"),
            encoder_in_channels=[8, 16, 16],
            encoder_hidden_dim=32,
            decoder_in_channels=[32] * 3,
            **SMALL,
        ),
        hf.RTDetrImageProcessor(size={"height": 192, "width": 256}),
    ),
    "yolos": lambda: (
        hf.YolosConfig(hidden_size=32, num_hidden_layers=1, num_attention_heads=2, num_detection_tokens=6, **NAMES),
        hf.YolosImageProcessor(size=SIZE),
    ),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_boxes_equal_those_of_the_stock_model(tmp_path, family):
    torch.manual_seed(0)
    (config, processor), image = FAMILIES[family](), example_scene().image
    stock = hf.AutoModelForObjectDetection.from_config(config).eval()
    stock.save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    exact, reduced = (load_detector(tmp_path, Placement.of("cpu", bfloat16)) for bfloat16 in (False, True))
    found = exact(image)
    outputs = stock(**processor(image, return_tensors="pt"))
    (theirs,) = processor.post_process_object_detection(outputs, threshold=0, target_sizes=[(192, 256)])
    best = int(theirs["scores"].argmax())
    assert found.scores.max() == pytest.approx(theirs["scores"][best].item(), abs=1e-4)
    assert np.abs(found.boxes - theirs["boxes"][best].detach().numpy().clip(0, [256, 192] * 2)).max(axis=1).min() < 0.05
    assert exact.classes[1] == "motorcycle" and reduced(image).scores.max() == pytest.approx(
        found.scores.max(), abs=0.05
    )


def test_a_detector_is_trained_and_saved_with_the_model(cli, tmp_path):
    save_scenes(make_scenes(8), tmp_path)
    toy_detector(tmp_path / "stock")
    options = "--recipe tiny --epochs 1 --detector stock --train-detector --detector-epochs 1"
    assert "cannot find" not in cli("train", "labels.json", "--out", "mine", *options.split()).out
    assert load_detector(load_model("mine").detector.name).classes == ("person", "ball", "crate")
    cli("predict", "images", "--model", "mine", "--no-draw")
