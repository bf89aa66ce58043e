"Exports written as Label Studio's documentation describes them."

import json

import pytest
from PIL import Image

from ipnet_hoi import InputError, evaluate, read_labels, read_predictions, train
from ipnet_hoi.core.files import InputWarning
from ipnet_hoi.core.vocabulary import Action, Vocabulary
from ipnet_hoi.examples import TINY_GRAPH
from ipnet_hoi.training.recipes import Recipe, Schedule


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
        ([{"id": "q", "type": "choices", "value": {"choices": ["kneel"]}}], [[1, 0, -1]]),
        ([{"id": "whole", "type": "choices", "value": {"choices": ["outdoors"]}}], []),
    ],
)
def test_relations_and_choices(tmp_path, results, links):
    (sample,) = read(tmp_path, {"result": BOXES + results}).samples
    assert sample.links.tolist() == links and sample.detections.boxes[2].tolist() == [80, 10, 120, 60]


def region(key, kind, **value):
    return {"id": key, "type": kind, "original_width": 200, "original_height": 100, "value": value}


def choice(key, name, control="choice"):
    return region(key, "choices", x=1, y=1, width=5, height=5, choices=[name]) | {"from_name": control}


def phrases(labels):
    return labels.interactions(labels.samples[0]).phrases


@pytest.mark.parametrize(
    ("shapes", "corners"),
    [
        (
            [region("k", "polygonlabels", points=[[20, 40], [70, 45], [30, 90]], polygonlabels=["kite"])],
            [40, 40, 140, 90],
        ),
        ([region("k", "ellipselabels", x=50, y=50, radiusX=10, radiusY=30, ellipselabels=["kite"])], [80, 20, 120, 80]),
        (
            [region("k", "ellipselabels", x=50, y=50, radiusX=10, radiusY=30, rotation=90, ellipselabels=["kite"])],
            [70, 30, 130, 70],
        ),
        ([region("k", "labels", labels=["kite"]), region("k", "polygon", points=[[5, 5], [9, 8]])], [10, 5, 18, 8]),
        (
            [region("k", "labels", labels=["kite"]), region("k", "rectangle", x=5, y=5, width=4, height=3)],
            [10, 5, 18, 8],
        ),
    ],
)
def test_any_shape_gives_the_box_around_it(tmp_path, shapes, corners):
    labels = read(tmp_path, {"result": [BOXES[0], *shapes, relation("p", "k", ["fly"])]})
    assert phrases(labels) == ["fly kite"]
    assert labels.samples[0].detections.boxes[1].tolist() == pytest.approx(corners)


def test_keypoints_and_brushes_are_left_out_and_said_to_be(tmp_path):
    joints = [region(key, "keypointlabels", x=30, y=15, width=0.3, keypointlabels=[key]) for key in ["nose", "ear"]]
    brush = region("b", "brushlabels", format="rle", rle=[1, 2], brushlabels=["sky"])
    results = [*BOXES, *joints, brush, relation("nose", "ear", []), relation("p", "d", ["feed"])]
    with pytest.warns(InputWarning) as told:
        labels = read(tmp_path, {"result": results})
    assert "keypoint has no box" in str(told[0].message) and "brush has no box" in str(told[1].message)
    assert (len(labels.samples[0].detections), phrases(labels)) == (3, ["feed Dog"])


@pytest.mark.parametrize(
    "attributes",
    [
        [choice("d", "asleep")],
        [choice("d", "wet"), choice("p", "wet")],
        [choice("p", "Partly_Occluded")],
        [choice("p", "adult", "age")],
        [choice("d", "barks", "actions")],
    ],
)
def test_attributes_are_not_verbs(tmp_path, attributes):
    with pytest.warns(InputWarning, match="attributes"):
        assert phrases(read(tmp_path, {"result": [*BOXES, choice("q", "kneel"), *attributes]})) == ["kneel"]


def test_a_vocabulary_says_which_choices_are_verbs(tmp_path):
    vocabulary = Vocabulary(("person", "dog"), (Action("crowd", takes_object=False),))
    with pytest.warns(InputWarning, match="tall"):
        labels = read(tmp_path, {"result": [*BOXES, choice("p", "crowd"), choice("p", "tall")]}, vocabulary=vocabulary)
    assert phrases(labels) == ["crowd"]


def test_a_relation_without_a_label_is_kept_only_where_there_is_one_verb(tmp_path):
    unlabelled = [*BOXES, {"type": "relation", "from_id": "p", "to_id": "d"}]
    one_verb = Vocabulary(("person", "dog"), (Action("feed"), Action("kneel", takes_object=False)))
    assert phrases(read(tmp_path, {"result": unlabelled}, vocabulary=one_verb)) == ["feed dog"]
    with pytest.warns(InputWarning, match="only one, 'pet'"):
        assert phrases(read(tmp_path, {"result": [*unlabelled, relation("q", "d", ["pet"])]})) == ["pet Dog"] * 2
    for others in [[], [relation("q", "d", ["pet", "feed"])]]:
        with pytest.raises(InputError, match="relation p to d: has no verb"):
            read(tmp_path, {"result": unlabelled + others})


def test_a_single_task_is_read(tmp_path):
    task = {"id": 1, "data": {"image": "a.jpg"}, "annotations": [{"result": [*BOXES, relation("p", "d", ["feed"])]}]}
    (tmp_path / "1.json").write_text(json.dumps(task))
    assert phrases(read_labels(tmp_path / "1.json")) == ["feed Dog"]


def test_people_may_have_another_name(tmp_path):
    results = [box("w", "Worker", 10), BOXES[2], relation("d", "w", ["feed"]), choice("w", "kneel")]
    labels = read(tmp_path, {"result": results}, person="worker")
    assert sorted(phrases(labels)) == ["feed Dog", "kneel"]
    assert labels.samples[0].detections.is_person.tolist() == [True, False]


@pytest.mark.parametrize("name", ["20240101-site.jpg", "3fa85f64-5717-4562-b3fc-2c963f66afa6.jpg", "IMG 01 (2).JPG"])
def test_uploads_find_their_photographs_whatever_they_are_called(tmp_path, name):
    Image.new("RGB", (200, 100)).save(tmp_path / name)
    Image.new("RGB", (200, 100)).save(tmp_path / "site.jpg")
    upload = "/data/upload/3/0a1b2c3d-" + name.replace(" ", "_").replace("(", "").replace(")", "")
    assert read(tmp_path, {"result": BOXES}, image=upload, images=tmp_path).samples[0].image.name == name


def test_which_annotation_counts(tmp_path):
    one, two, three = ({"result": BOXES[:n], "updated_at": f"2026-01-0{n}T00:00:00Z"} for n in (1, 2, 3))
    assert len(read(tmp_path, two, three | {"was_cancelled": True}).samples[0].detections) == 2
    with pytest.warns(InputWarning, match="there are several"):
        assert len(read(tmp_path, two, one).samples[0].detections) == 2
        assert len(read(tmp_path, one | {"ground_truth": True}, two).samples[0].detections) == 1
    with pytest.warns(InputWarning, match="left out"):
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
    verbs = ["feed", "pet", "walk", "wash", "fill", "carry"]
    tasks = []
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
