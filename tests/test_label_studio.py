"Exports written as Label Studio's documentation describes them."

import json

import pytest
from PIL import Image

from ipnet_hoi import InputError, evaluate, read_labels, read_predictions, train
from ipnet_hoi.training.recipes import Recipe, Schedule
from ipnet_hoi.vspgmn.model import TINY_GRAPH


def box(key, label, x, **more):
    value = {"x": x, "y": 10, "width": 20, "height": 50, "rotation": 0, "rectanglelabels": [label]}
    return {"id": key, "type": "rectanglelabels", "original_width": 200, "original_height": 100, "value": value} | more


def relation(start, end, labels, direction="right"):
    return {"type": "relation", "from_id": start, "to_id": end, "direction": direction, "labels": labels}


BOXES = [box("p", "Person", 10), box("q", "Person", 70), box("d", "Dog", 40)]


def read(tmp_path, *annotations, image="/data/upload/3/0a1b2c3d-my_dog.jpg", **options):
    tasks = [{"id": 1, "data": {"caption": "a walk", "photo": image}, "annotations": list(annotations)}]
    (tmp_path / "export.json").write_text(json.dumps(tasks))
    return read_labels(tmp_path / "export.json", **options)


@pytest.mark.parametrize(
    ("results", "links"),
    [
        ([relation("p", "d", ["feed", "pet"])], [[0, 0, 2], [0, 1, 2]]),
        ([relation("d", "p", ["feed"], "left")], [[0, 0, 2]]),
        ([relation("d", "p", ["feed"])], [[0, 0, 2]]),
        ([relation("p", "d", ["feed"], "bi")], [[0, 0, 2]]),
        ([relation("p", "q", ["greet"], "left")], [[1, 0, 0]]),
        ([relation("p", "q", ["greet"], "bi")], [[0, 0, 1], [1, 0, 0]]),
        ([relation("p", "d", []), {"type": "relation", "from_id": "p", "to_id": "d"}], []),
        ([{"id": "q", "type": "choices", "value": {"choices": ["kneel"]}}], [[1, 0, -1]]),
        ([{"id": "whole", "type": "choices", "value": {"choices": ["outdoors"]}}], []),
    ],
)
def test_relations_and_choices(tmp_path, results, links):
    (sample,) = read(tmp_path, {"result": BOXES + results}).samples
    assert sample.links.tolist() == links and sample.detections.boxes[2].tolist() == [80, 10, 120, 60]


def test_which_annotation_counts(tmp_path):
    one, two, three = ({"result": BOXES[:n], "updated_at": f"2026-01-0{n}T00:00:00Z"} for n in (1, 2, 3))
    assert len(read(tmp_path, two, one, three | {"was_cancelled": True}).samples[0].detections) == 2
    assert len(read(tmp_path, one | {"ground_truth": True}, two).samples[0].detections) == 1
    assert len(read(tmp_path, one | {"was_cancelled": True})) == 0


@pytest.mark.parametrize(
    "image",
    [
        "/data/upload/3/0a1b2c3d-my_dog.jpg",
        "/data/local-files/?d=pets/my%20dog.jpg",
        "https://example.org/my%20dog.jpg?v=2",
    ],
)
def test_photographs_are_found_and_give_missing_sizes(tmp_path, image):
    (tmp_path / "pets").mkdir()
    Image.new("RGB", (400, 100)).save(tmp_path / "pets/my dog.jpg")
    unsized = {"result": [box("p", "Person", 10, original_width=None)]}
    (sample,) = read(tmp_path, unsized, image=image, images=tmp_path / "pets").samples
    assert sample.image.name == "my dog.jpg" and sample.detections.boxes[0, 0] == 40
    with pytest.raises(InputError, match="--images"):
        read(tmp_path, unsized, image=image)


def test_a_relation_to_a_deleted_box_is_named(tmp_path):
    with pytest.raises(InputError, match=r"export.json: image .*my_dog.jpg: .*no box has the id 'gone'"):
        read(tmp_path, {"result": [*BOXES, relation("p", "gone", ["feed"])]})


def test_exports_without_relations_say_so(tmp_path):
    (tmp_path / "min.json").write_text(json.dumps([{"image": "a.jpg", "id": 1, "label": [], "annotation_id": 4}]))
    with pytest.raises(InputError, match="JSON-MIN"):
        read_labels(tmp_path / "min.json")


def test_two_objects_and_six_verbs_of_ones_own_train_and_score(cli, tmp_path):
    "Each verb has an object and a place of its own, so a model that learns at all gets them right."
    verbs, tasks = ["feed", "pet", "walk", "wash", "fill", "carry"], []
    for number in range(36):
        kind = number % 6
        boxes = [box("p", "Person", 40), box("t", ["Dog", "Bucket"][kind // 3], 20 + 20 * (kind % 3))]
        results = [*boxes, relation("p", "t", [verbs[kind]])]
        tasks.append({"data": {"image": f"{number}.jpg"}, "annotations": [{"result": results}]})
        Image.new("RGB", (200, 100)).save(tmp_path / f"{number}.jpg")
    (tmp_path / "export.json").write_text(json.dumps(tasks))
    recipe = Recipe(TINY_GRAPH, None, Schedule(epochs=25, batch_size=12, lr=1e-2, validations=1))
    train(read_labels("export.json"), "mine", recipe, progress=False)
    cli("predict", "*.jpg", "--model", "mine", "--detections", "export.json", "--no-draw", "--out", "found")
    table = cli("evaluate", "export.json", "found", "--per-class").out
    assert all(verb in table for verb in verbs)
    assert evaluate(read_labels("export.json"), read_predictions("found")).mean_ap > 0.9
