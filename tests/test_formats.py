import json
import os
import pickle
from dataclasses import replace

import numpy as np
import pytest
import strategies
from hypothesis import given, settings
from hypothesis import strategies as st
from pycocotools.coco import COCO
from scipy.io import savemat
from strategies import triplets

from ipnet_hoi import InputError, load_vocabulary, read_labels, read_predictions, write_labels
from ipnet_hoi.data import submissions
from ipnet_hoi.data.predictions import write_lines
from ipnet_hoi.data.scenes import make_scenes
from ipnet_hoi.data.vcoco import role_verbs

LAYOUTS = [("hico", layout) for layout in ["simple", "ppdm", "hico-pairs", "anno-bbox"]]
LAYOUTS += [("vcoco", layout) for layout in ["simple", "ppdm", "vcoco", "vcoco-pairs"]]


def with_all_roles(sample, vocabulary):
    "In V-COCO's layout, whoever hits has both of its roles, with a box or without."
    things = {(human, action): thing for human, action, thing in sample.links.tolist()}
    roles = role_verbs(vocabulary)
    links = {
        (h, role, things.get((h, role), -1)) for h, action in things for role in roles[vocabulary.actions[action].verb]
    }
    return replace(sample, links=np.array(sorted(links), dtype=np.int64).reshape(-1, 3))


def contents(labels):
    return {sample.name: triplets("", labels.interactions(sample)) for sample in labels.samples}


@pytest.mark.parametrize(("dataset", "layout"), LAYOUTS)
@given(data=st.data())
def test_labels_read_back_unchanged(tmp_path, dataset, layout, data):
    labels = data.draw(strategies.labels(dataset))
    if layout == "vcoco-pairs":
        labels = replace(labels, samples=[sample.with_links(sample.links[:, 2] >= 0) for sample in labels.samples])
    if layout == "vcoco":
        labels = replace(labels, samples=[with_all_roles(sample, labels.vocabulary) for sample in labels.samples])
    write_labels(labels, tmp_path / "labels.json", layout)
    again = read_labels(tmp_path / "labels.json", dataset if layout == "ppdm" else None)
    assert again.vocabulary == labels.vocabulary and contents(again) == contents(labels)
    assert layout == "vcoco-pairs" or {sample.size for sample in again.samples} == {strategies.SIZE}


@given(strategies.labels("vcoco"), strategies.seeds)
def test_the_simple_format_holds_everything(tmp_path, labels, seed):
    rng = np.random.default_rng(seed)
    first = labels.samples[0]
    found = replace(first.detections, scores=rng.random(len(first.detections)))
    found = replace(found, poses=rng.random((len(found), 17, 3)))
    first = replace(first, detections=found, weights=rng.random(len(first.links)), bystanders=(0,), tags=((0, 1),))
    write_labels(replace(labels, samples=[first]), tmp_path / "a.json")
    write_labels(again := read_labels(tmp_path / "a.json"), tmp_path / "b.json")
    assert (tmp_path / "a.json").read_bytes() == (tmp_path / "b.json").read_bytes()
    assert again.samples[0].detections.poses.tolist() == found.poses.tolist()
    assert again.samples[0].link_weights.tolist() == first.weights.tolist()


@given(strategies.labels("vcoco"))
def test_coco_files_agree_with_pycocotools(tmp_path, labels):
    write_labels(labels, tmp_path / "boxes.json", "coco")
    coco = COCO(tmp_path / "boxes.json")
    again = read_labels(tmp_path / "boxes.json")
    for number, (sample, ours) in enumerate(zip(labels.samples, again.samples, strict=True), 1):
        theirs = [(coco.cats[box["category_id"]]["name"], box["bbox"][0]) for box in coco.imgToAnns[number]]
        assert theirs == list(zip(sample.detections.labels, sample.detections.boxes[:, 0], strict=True))
        assert ours.detections.boxes.tolist() == sample.detections.boxes.tolist()


@pytest.mark.parametrize(
    ("dataset", "layout"),
    [("hico", "jsonl"), ("vcoco", "jsonl.gz"), ("hico", "ppdm"), ("vcoco", "ppdm"), ("vcoco", "pkl")],
)
@given(data=st.data())
def test_predictions_read_back_unchanged(tmp_path, dataset, layout, data):
    labels, found = data.draw(strategies.predictions(dataset))
    path = tmp_path / f"found.{layout}"
    if layout == "ppdm":
        submissions.write_ppdm_predictions(found, path, labels.vocabulary)
    else:
        (submissions.write_vcoco_pickle if layout == "pkl" else write_lines)(found, path)

    def rows(predictions):  # a pickle has neither file names nor object classes
        return sorted(
            row for name, own in predictions.by_image().items() for row in triplets(name[-12:], own, layout != "pkl")
        )

    assert rows(read_predictions(path, labels)) == rows(found)


@given(strategies.predictions("hico"))
@settings(max_examples=5)
def test_hico_submissions_read_back_unchanged(tmp_path, case):
    labels, found = case
    submissions.write_hico_mat(found, tmp_path, found.images)
    again = read_predictions(tmp_path, labels).by_image()
    assert all(triplets(name, again[name]) == triplets(name, own) for name, own in found.by_image().items())


def test_a_pickle_runs_no_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    for content in [[Trap()], [np.array([Trap()], dtype=object)]]:
        (tmp_path / "found.pkl").write_bytes(pickle.dumps(content))
        with pytest.raises(InputError, match="plain data"):
            read_predictions(tmp_path / "found.pkl")
    assert not (tmp_path / "ran").exists()


def struct(fields, rows):
    return np.array(rows, dtype=[(name, object) for name in fields.split()]).reshape(1, -1)


def test_anno_bbox_as_matlab_stores_it(tmp_path):
    hico = load_vocabulary("hico")
    empty = np.zeros((0, 0))
    actions = [(hico.objects[o].replace(" ", "_"), hico.actions[a].verb, "ing") for a, o in hico.classes]

    def boxes(*rows):
        return struct("x1 x2 y1 y2", [tuple(np.uint16(value) for value in row) for row in rows])

    def image(name, *entries):
        hoi = struct("id bboxhuman bboxobject connection invis", list(entries)) if entries else empty
        return name, struct("width height depth", [(640, 480, 3)]), hoi

    single = (19, boxes((11, 50, 21, 90)), boxes((1, 99, 61, 120)), np.uint8([[1, 1]]), 0)
    double = (12, boxes((11, 50, 21, 90), (201, 250, 1, 80)), boxes((1, 99, 61, 120)), np.uint8([[2, 1], [1, 1]]), 0)
    invisible = (13, empty, empty, empty, 1)
    test = struct(
        "filename size hoi",
        [image("a.jpg", single), image("b.jpg", invisible), image("c.jpg", invisible, double), image("d.jpg")],
    )
    variables = {
        "bbox_test": test,
        "bbox_train": test[:, :1],
        "list_action": struct("nname vname vname_ing", actions).T,
    }
    (tmp_path / "hico_20160224_det").mkdir()
    savemat(tmp_path / "hico_20160224_det/anno_bbox.mat", variables)

    labels = read_labels(tmp_path)
    first, third = (labels.interactions(labels.samples[row]) for row in (0, 2))
    assert [len(sample.links) for sample in labels.samples] == [1, 0, 2, 0] and labels.samples[0].size == (640, 480)
    assert (first.phrases, first.human_boxes.tolist()) == (["ride bicycle"], [[10, 20, 50, 90]])
    assert (third.phrases, third.human_boxes[:, 0].tolist()) == (["hold bicycle"] * 2, [200, 10])
    assert len(read_labels(tmp_path, split="train")) == 1


def quoted(value):
    if isinstance(value, dict):
        return {key: quoted(item) for key, item in value.items()}
    return [quoted(item) for item in value] if isinstance(value, list) else str(value) if type(value) is int else value


@pytest.mark.parametrize(("dataset", "layout"), [pair for pair in LAYOUTS if pair[1] != "anno-bbox"])
@given(data=st.data())
@settings(max_examples=5)
def test_labels_as_windows_saves_them_with_ids_as_strings(tmp_path, dataset, layout, data):
    write_labels(data.draw(strategies.labels(dataset)), path := tmp_path / "labels.json", layout)
    clean = contents(read_labels(path, dataset))
    for file in tmp_path.glob("*.json"):
        text = json.dumps(quoted(json.loads(file.read_text())), indent=2)
        text = text.replace('"bicycle"', '"Bicycle"').replace("tennis racket", "Tennis_Racket")
        file.write_text(f"\n{text}\n\n", encoding="utf-8-sig", newline="\r\n")
    assert contents(read_labels(path, dataset)) == clean


def test_inspect_lists_each_fault_with_file_image_and_field(cli, tmp_path):
    boxes = [{"bbox": [1, 1, 9, 9], "category_id": 1}, {"bbox": [9, 1, 3, 9], "category_id": 2}]
    images = [
        {"file_name": "a.jpg", "annotations": boxes, "hoi_annotation": []},
        {
            "file_name": "b.jpg",
            "annotations": boxes[:1],
            "hoi_annotation": [{"subject_id": 0, "object_id": 5, "category_id": 1}],
        },
        {"file_name": "c.jpg", "annotations": [{"bbox": [1, 2], "category_id": 1}], "hoi_annotation": []},
    ]
    (tmp_path / "mine.json").write_text(json.dumps(images))
    errors = cli("inspect", "mine.json", "--vocabulary", "hoia", "--plot", "classes.png", status=1).err
    for place in ["a.jpg: annotations[1]", "b.jpg: hoi_annotation[0]", "c.jpg: annotations[0].bbox"]:
        assert f"mine.json: image {place}" in errors
    assert (tmp_path / "classes.png").stat().st_size > 1000


def test_convert_says_what_it_loses_and_replaces_nothing(cli, tmp_path):
    write_labels(make_scenes(9), tmp_path / "a.json")
    assert "interactions without an object" in cli("convert", "a.json", "b.json", "--to", "hico-pairs").err
    assert "--overwrite" in cli("convert", "a.json", "b.json", status=1).err
    assert "is an input" in cli("convert", "a.json", "a.json", "--overwrite", status=1).err
