"Detectors of each family, untrained, against transformers' own processing."

import json
import warnings

import numpy as np
import pytest
import torch
from PIL import Image
from toy_detectors import ALL_ANCHORS, FAMILIES, PADS, STRETCHED_ANCHORS, STRETCHES, blotches, save_toy

from ipnet_hoi import InputError, InputWarning, Predictor, load_model
from ipnet_hoi.data.scenes import make_scenes
from ipnet_hoi.data.simple import save_scenes
from ipnet_hoi.perception.detectors import load_detector
from ipnet_hoi.perception.devices import PLAIN_CPU, Placement
from ipnet_hoi.perception.queries import load_transformers_detector
from ipnet_hoi.training.dataloaders import Hardware
from ipnet_hoi.training.detector import train_detector, with_classes

TIED_HEADS = ["rt-detr-v2", "d-fine", "deformable-detr"]


@torch.no_grad()
def assert_same_as_stock(detector, stock, processor, image, frame=None, **sizing):
    "`frame` is the width and height of which the network's boxes are fractions."
    width, height = frame or image.size
    inputs = processor(image, return_tensors="pt", **sizing)
    if stock.config.model_type == "yolos":
        inputs.pop("pixel_mask", None)
    if stock.config.model_type == "rf_detr":  # its processor scales in floats, and we round the result to bytes
        rounded = detector.network.normalise(detector.prepare(image))
        assert (rounded - inputs["pixel_values"]).abs().max() < 1 / 255 / min(processor.image_std)
        inputs["pixel_values"] = rounded
    outputs = stock(**inputs)
    (theirs,) = processor.post_process_object_detection(outputs, threshold=0, target_sizes=[(height, width)])
    ours = detector(image)
    boxes = theirs["boxes"].numpy().clip(0, image.size * 2)
    compared = 0
    for row, box in enumerate(theirs["boxes"].numpy()):
        is_best_class = theirs["scores"][row] == theirs["scores"][(theirs["boxes"].numpy() == box).all(axis=1)].max()
        label = detector.classes[theirs["labels"][row]]
        if is_best_class and label and (boxes[row, 2:] > boxes[row, :2]).all():
            same = np.abs(ours.boxes - boxes[row]).max(axis=1) < 0.1
            same &= np.abs(ours.scores - theirs["scores"][row].item()) < 1e-3
            assert label in ours.labels[same]
            compared += 1
    assert compared


@pytest.mark.parametrize("family", FAMILIES)
def test_boxes_equal_those_of_the_stock_model(tmp_path, family):
    picks_anchors = family in ("rt-detr", "rt-detr-v2", "d-fine")
    stock, processor = save_toy(family, tmp_path, **({"num_queries": STRETCHED_ANCHORS} if picks_anchors else {}))
    detector = load_detector(tmp_path, PLAIN_CPU)
    for size in [(300, 200), (90, 131)]:
        assert_same_as_stock(detector, stock, processor, blotches(size))
    assert detector.classes == ("person", "motorcycle", "cat")
    assert np.isfinite(detector(Image.new("RGB", (3000, 2))).boxes).all()

    image = blotches((300, 200))
    reduced = load_detector(tmp_path, Placement.of("cpu", bfloat16=True))
    assert reduced(image).scores.max() == pytest.approx(detector(image).scores.max(), abs=0.05)


@pytest.mark.parametrize("family", ["detr", "deformable-detr", "rt-detr-v2", "yolos"])
def test_a_padded_detector_sees_its_canvas(tmp_path, family):
    stock, processor = save_toy(family, tmp_path, PADS, num_queries=ALL_ANCHORS)
    detector = load_detector(tmp_path, PLAIN_CPU)
    assert_same_as_stock(detector, stock, processor, blotches((320, 200)), frame=(320, 320))
    assert_same_as_stock(detector, stock, processor, blotches((60, 80)), frame=(80, 80))


def test_a_padded_detector_that_gives_its_training_targets_is_right(tmp_path):
    _, processor = save_toy("detr", tmp_path, PADS)
    image = blotches((320, 200))
    annotations = {"image_id": 0, "annotations": [{"bbox": [40, 100, 200, 80], "category_id": 0, "area": 1}]}
    target = processor(image, annotations=annotations, return_tensors="pt")["labels"][0]["boxes"]
    detector = load_detector(tmp_path, PLAIN_CPU)
    head = detector.network.model.bbox_predictor
    head.register_forward_hook(lambda module, inputs, output: target.logit().expand_as(output))
    assert detector(image).boxes[0] == pytest.approx([40, 100, 240, 180], abs=0.01)


@pytest.mark.parametrize(
    ("family", "sizing", "size"),
    [
        ("rt-detr-v2", STRETCHES, {"height": 64, "width": 96}),
        ("d-fine", STRETCHES, {"height": 64, "width": 96}),
        ("rf-detr", None, {"height": 84, "width": 84}),
        ("detr", None, {"shortest_edge": 75, "longest_edge": 120}),
    ],
)
def test_side_changes_what_the_network_sees(tmp_path, family, sizing, size):
    stock, processor = save_toy(family, tmp_path, sizing)
    assert_same_as_stock(load_detector(tmp_path, PLAIN_CPU, 75), stock, processor, blotches((300, 200)), size=size)


def test_anchors_made_for_one_size_do_not_hold_the_side(tmp_path):
    stock, processor = save_toy("rt-detr-v2", tmp_path, anchor_image_size=[128, 160])
    assert_same_as_stock(load_detector(tmp_path, PLAIN_CPU), stock, processor, blotches((300, 200)))
    assert load_detector(tmp_path, PLAIN_CPU, 256).prepare(blotches((30, 20))).shape == (1, 256, 320, 3)


def test_fast_shrinks_a_large_canvas_and_says_when_it_does_nothing(tmp_path):
    large = {"size": {"max_height": 640, "max_width": 640}, "pad_size": {"height": 640, "width": 640}}
    save_toy("detr", tmp_path / "large", large)
    with warnings.catch_warnings(action="error", category=InputWarning):
        fast = Predictor.load("vspgmn-vcoco", detector=tmp_path / "large", fast=True).detect.loaded
    assert fast.network.canvas == (512, 512)

    save_toy("detr", tmp_path / "small", PADS)
    with pytest.warns(InputWarning, match="--fast changes nothing"):
        assert load_detector(tmp_path / "small", PLAIN_CPU, "fast").network.canvas == (160, 160)


def test_a_side_that_the_network_refuses_is_reported(tmp_path):
    "At 64 pixels there are fewer anchors than queries."
    stock, processor = save_toy("rt-detr", tmp_path, num_queries=200)
    with pytest.warns(InputWarning, match="cannot run at a short side of 64"):
        detector = load_detector(tmp_path, PLAIN_CPU, 64)
    assert_same_as_stock(detector, stock, processor, blotches((300, 200)))


@pytest.mark.parametrize("family", ["detr", "rt-detr"])
def test_names_that_start_at_one_keep_their_numbers(tmp_path, family):
    save_toy(family, tmp_path, id2label={1: "person", 2: "cat", 3: "dog"}, seed=1)
    with pytest.warns(InputWarning, match="cannot find dog"):
        detector = load_detector(tmp_path, PLAIN_CPU)
    assert detector.classes == ("", "person", "cat")
    assert set(detector(blotches((300, 200))).labels) <= {"person", "cat"}
    assert with_classes(str(tmp_path), ["person", "dog"])[0].config.num_labels == 2


def test_a_detector_that_has_no_people_says_so(tmp_path):
    save_toy("yolos", tmp_path, id2label={0: "worker", 1: "helmet"})
    with pytest.warns(InputWarning, match="no class called person, only worker"):
        load_detector(tmp_path, PLAIN_CPU)


def test_a_file_of_yolo_weights_is_pointed_to_the_right_way():
    with pytest.raises(InputError, match="give its boxes with --detections"):
        load_detector("yolo11n.pt")


@pytest.mark.parametrize("family", [*TIED_HEADS, "rf-detr"])
def test_new_classes_keep_what_was_known_of_the_old(tmp_path, family):
    stock, _ = save_toy(family, tmp_path)
    widened, _ = with_classes(str(tmp_path), ["drill", "cat", "person", "saw"])
    old = stock.state_dict()
    heads = {name: rows for name, rows in widened.state_dict().items() if rows.shape != old[name].shape}
    assert heads
    for name, rows in heads.items():
        assert torch.equal(rows[[1, 2]], old[name][[2, 0]]), name


@pytest.mark.parametrize(("family", "sizing"), [("rt-detr-v2", PADS), ("d-fine", None), ("deformable-detr", STRETCHES)])
def test_tied_heads_train_and_resume(tmp_path, family, sizing):
    stock, _ = save_toy(family, tmp_path / "stock", sizing)
    arguments = make_scenes(4), str(tmp_path / "stock"), tmp_path / "tuned", tmp_path / "run"
    for epochs in [1, 2]:
        train_detector(*arguments, epochs, resume=True, hardware=Hardware.of("cpu", False), progress=False)
    tuned, processor = load_transformers_detector(tmp_path / "tuned")
    assert not torch.equal(tuned.class_embed[-1].weight[0], stock.class_embed[-1].weight[0])
    detector = load_detector(tmp_path / "tuned", PLAIN_CPU)
    assert detector.classes == ("person", "ball", "crate")
    assert detector.sizing.canvas is None
    assert_same_as_stock(detector, tuned, processor, blotches((300, 200)))


def test_a_detector_is_trained_and_saved_with_the_model(cli, tmp_path):
    save_scenes(make_scenes(8), tmp_path)
    save_toy("detr", tmp_path / "stock", STRETCHES)
    options = "--recipe tiny --epochs 1 --detector stock --train-detector --detector-epochs 1"
    assert "cannot find" not in cli("train", "labels.json", "--out", "mine", *options.split()).out
    assert load_detector(load_model("mine").detector.name).classes == ("person", "ball", "crate")
    cli("predict", "images", "--model", "mine", "--no-draw")


@pytest.mark.parametrize("shards", [1, 2])
def test_a_folder_of_pickled_weights_trains_resumes_and_predicts(cli, tmp_path, shards):
    save_scenes(make_scenes(4), tmp_path)
    folder = tmp_path / "old"
    stock, processor = save_toy("deformable-detr", folder)
    (folder / "model.safetensors").unlink()
    tensors = stock.state_dict()
    files = ["pytorch_model.bin"] if shards == 1 else [f"pytorch_model-0000{part}-of-00002.bin" for part in (1, 2)]
    homes = {name: files[number % shards] for number, name in enumerate(tensors)}
    for file in files:
        torch.save({name: tensor for name, tensor in tensors.items() if homes[name] == file}, folder / file)
    if shards > 1:
        (folder / "pytorch_model.bin.index.json").write_text(json.dumps({"metadata": {}, "weight_map": homes}))

    command = "train labels.json --out mine --recipe tiny --detector old --resume --epochs".split()
    cli(*command, 1)
    cli(*command, 2)
    folder.rename("gone")
    assert not list(tmp_path.glob("mine/detector/*.bin*"))
    detector = Predictor.load("mine", device="cpu", bfloat16=False).detect.loaded
    assert_same_as_stock(detector, stock, processor, blotches((300, 200)))
