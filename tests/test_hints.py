"An IP-Net on cached features with hints from the detector. The encoder is a fake that only shrinks the image."

from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import ImageOps

from ipnet_hoi import Detections, InputError, Predictor, train
from ipnet_hoi.core.vocabulary import Vocabulary
from ipnet_hoi.data.scenes import SCENE_VOCABULARY, example_scene, make_scenes
from ipnet_hoi.model import build_model, unlabelled
from ipnet_hoi.model.transfer import transfer
from ipnet_hoi.perception.runtime import OnnxNetwork
from ipnet_hoi.predictor.export import export_network
from ipnet_hoi.training.recipes import RECIPES

SHIPPED = RECIPES["ipnet-vcoco"]
SMALL = replace(SHIPPED.model, encoder_side=64, encoder_width=3, hints=0, neck=16, size=64)


@pytest.fixture(autouse=True)
def fake_encoder(monkeypatch):
    torch.manual_seed(0)

    def look(image):
        return torch.tensor(np.array(image.resize((16, 12)))).permute(2, 0, 1) / 255

    monkeypatch.setattr("ipnet_hoi.ipnet.cached.load_encoder", lambda *_: look)


def test_it_also_learns_from_labels_without_photographs():
    labels = make_scenes(160)
    recipe = replace(SHIPPED, model=SMALL)
    blind = [replace(sample, image=None) for sample in labels.samples]
    options = {"validation": make_scenes(40, first_seed=900), "epochs": 6, "lr": 0.01, "progress": False}
    run = train(replace(labels, samples=[*labels.samples[:40], *blind[40:]]), None, recipe, **options)
    assert run.report.mean_ap > 0.35
    with pytest.raises(InputError, match="none of its photographs"):
        train(replace(labels, samples=blind), None, recipe, **options)


def test_flip_testing_mirrors_the_boxes_too():
    model = build_model(SMALL, SCENE_VOCABULARY)
    scene = example_scene()
    boxes = scene.detections.boxes[:, [2, 1, 0, 3]] * [-1, 1, -1, 1] + [256, 0, 256, 0]
    mirror = unlabelled(ImageOps.mirror(scene.image), replace(scene.detections, boxes=boxes))
    plain, mirrored, unmoved = (
        model.infer([sample])["vectors"] for sample in (scene, mirror, replace(mirror, detections=scene.detections))
    )
    assert torch.allclose(plain, mirrored.flip(-1), atol=1e-4) and not torch.allclose(
        plain, unmoved.flip(-1), atol=1e-4
    )


def test_classes_keep_their_hints_by_name():
    model = build_model(SMALL, SCENE_VOCABULARY)
    moved = transfer(model, Vocabulary(("crate", "kite", "person"), SCENE_VOCABULARY.actions))
    assert torch.equal(moved.network.hints.classes, model.network.hints.classes[[0, 3, 0, 1]])


@pytest.mark.parametrize("count", [0, 1, 45])
def test_any_number_of_boxes_also_without_area(count):
    boxes = Detections.of(
        [[n, n, n, n + 9] for n in range(count)],
        ["person", "ball", "unheard of"] * (count // 3) + ["person"] * (count % 3),
    )
    found = Predictor(build_model(SMALL, SCENE_VOCABULARY))(example_scene().image, boxes, threshold=0)
    assert np.isfinite(found.scores).all() and len(found.detections) == count


def test_it_exports(tmp_path):
    model = build_model(SMALL, SCENE_VOCABULARY)
    batch = model.inputs([example_scene()])
    wanted = model.forward(batch)["logits"]
    export_network(model, tmp_path / "model.onnx")
    torch.testing.assert_close(OnnxNetwork(tmp_path / "model.onnx")(batch)["logits"], wanted, atol=1e-3, rtol=0)
