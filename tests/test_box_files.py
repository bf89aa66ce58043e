"Another detector's boxes: what their numbers mean, and whose they are."

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ipnet_hoi import InputError, load_vocabulary, read_labels
from ipnet_hoi.core.files import InputWarning
from ipnet_hoi.core.names import match_names
from ipnet_hoi.predictor.box_files import BoxFile
from ipnet_hoi.predictor.sources import Source

pytestmark = pytest.mark.filterwarnings("error::ipnet_hoi.core.files.InputWarning")
SIZE = (320, 240)


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def result(category, image="yard.jpg", bbox=(100, 20, 70, 150), **more):
    return {"image_id": image, "category_id": category, "bbox": bbox, "score": 0.9} | more


def box_file(content, names=("yard.jpg",), folder=".", **options):
    Path("boxes.json").write_text(json.dumps(content))
    return BoxFile("boxes.json", [Source(name, Path(folder, name)) for name in names], **options)


def classes(content, **options):
    return box_file(content, **options)("yard.jpg", SIZE).labels.tolist()


def instances(categories, used):
    return {
        "images": [{"id": "yard", "file_name": "yard.jpg"}],
        "categories": categories,
        "annotations": [result(number, "yard") for number in used],
    }


@pytest.mark.parametrize("numbers", [(4, 1, 2), (49, 37), (17, 1), (0, 17), (1, 19), (1, 84), tuple(range(80))])
def test_class_numbers_are_never_guessed(numbers):
    with pytest.raises(InputError, match=r"(?s)boxes.json: has only numbers.*--vocabulary.*coco91.*coco80.*hico80"):
        classes([result(number) for number in numbers])


@pytest.mark.parametrize(
    ("vocabulary", "numbers"),
    [("coco91", (1, 19)), ("vcoco", (1, 19)), ("hico", ("1", "19")), ("COCO-80", (0, 17)), ("coco80@1", (1, 18))]
    + [("hico80", (49, 37))],
)
def test_a_named_numbering(vocabulary, numbers):
    assert classes([result(number) for number in numbers], vocabulary=vocabulary) == ["person", "horse"]


def test_hico_alone_does_not_settle_its_two_numberings():
    with pytest.raises(InputError, match="hico80"):
        classes([result(49), result(37)], vocabulary="hico")


def test_a_file_may_prove_its_classes():
    coco = load_vocabulary("vcoco")
    assert classes([result(number) for number in coco.object_numbers]) == list(coco.objects)
    assert classes([result(7, category_name="Person"), result(1, category_name="glove")]) == ["person", "glove"]
    assert classes([result(0, bbox=None, keypoints=[50, 60, 1] * 16 + [90, 200, 1])]) == ["person"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("classes.txt", "gloves\nhelmet\nmask\nperson\n"),
        ("classes.txt", "\ufeffgloves \r\nhelmet\r\nmask\r\nperson\r\n\r\n"),
        ("obj.names", "gloves\nhelmet\nhelmet\nperson"),
        ("numbered.txt", "1 gloves\n2 helmet\n4 person\n5 vest"),
        ("data.yaml", "nc: 4\nnames: [gloves, helmet, no, person]"),
        ("data.yaml", "names:\n  0: gloves\n  1: helmet\n  2: mask\n  3: person"),
        ("names.json", '["gloves", "helmet", "mask", "person"]'),
        ("names.json", '{"1": "gloves", "2": "helmet", "4": "person"}'),
        ("vocabulary.json", '{"objects": ["gloves", "helmet", "mask", "person"], "verbs": ["wear"]}'),
    ],
)
def test_a_list_of_ones_own_classes(name, text):
    Path(name).write_text(text, encoding="utf-8", newline="")
    assert classes([result(4), result(1), result(2)], vocabulary=name) == ["person", "gloves", "helmet"]


def test_where_a_list_starts_is_proven_or_asked():
    Path("classes.txt").write_text("gloves\nperson\nperson\nvest")
    assert classes([result(0), result(1)], vocabulary="classes.txt") == ["gloves", "person"]
    with pytest.raises(InputError, match="from 0 or from 1"):
        classes([result(1), result(2)], vocabulary="classes.txt")
    assert classes([result(1), result(2)], vocabulary="classes.txt@1") == ["gloves", "person"]
    from_ultralytics = [result(number, "yard", file_name="yard.jpg") for number in (1, 2)]
    assert classes(from_ultralytics, vocabulary="classes.txt") == ["gloves", "person"]
    with pytest.raises(InputError, match="bbox"):
        classes([result(1), result(4, bbox=[None] * 4)], vocabulary="classes.txt")
    with pytest.raises(InputError, match="unknown class 4"):
        classes([result(0), result(4)], vocabulary="classes.txt")


def test_convert_and_inspect_ask_too(cli):
    Path("boxes.json").write_text(json.dumps([result(17), result(1)]))
    assert "--vocabulary" in cli("convert", "boxes.json", "out.json", status=1).err
    assert "--vocabulary" in cli("inspect", "boxes.json", status=1).err
    cli("convert", "boxes.json", "out.json", "--vocabulary", "coco80")
    assert read_labels("out.json").samples[0].detections.labels.tolist() == ["horse", "bicycle"]


@pytest.mark.parametrize("vocabulary", [None, "coco91"])
def test_fractions_are_not_pixels(vocabulary):
    with pytest.raises(InputError, match="not in pixels"):
        classes(
            [result(1, bbox=[0.31, 0.08, 0.22, 0.62]), result(19, bbox=[0.9, 0.9, 0.2, 0.2])], vocabulary=vocabulary
        )


def test_corners_in_place_of_a_size_are_noticed():
    with pytest.warns(InputWarning, match="far outside"):
        classes([result("person", bbox=[250, 100, 310, 230])])


def test_masks_without_boxes_are_named():
    mask = {"image_id": "yard.jpg", "category_id": "person", "segmentation": {"size": [2, 2], "counts": "04"}}
    for content in [[mask], [result("person"), mask]]:
        with pytest.raises(InputError, match="has no bbox"):
            classes(content)
    with pytest.warns(InputWarning, match="skipped 1"):
        assert classes([result("person"), mask], skip_bad=True) == ["person"]


def test_people_by_another_name():
    site = instances([{"id": 1, "name": "worker"}, {"id": 2, "name": "horse"}], [1, 2])
    for content in [site, [result("worker"), result("horse")]]:
        with pytest.raises(InputError, match=r"no class is called person.*--person"):
            classes(content)
        assert classes(content, person="Worker") == ["person", "horse"]


@pytest.mark.parametrize(
    "content", [[], [result("horse")], instances([{"id": 1, "name": "person"}, {"id": 2, "name": "glove"}], [2])]
)
def test_a_detector_that_saw_nobody_is_no_error(content):
    with pytest.warns(InputWarning, match="no box of a person"):
        assert "person" not in classes(content)


@pytest.mark.parametrize("parent", ["person", "riders"])
def test_roboflows_parent_category_is_ignored(parent):
    names = [(parent, "none"), ("horse", parent), ("person", parent)]
    categories = [{"id": n, "name": name, "supercategory": above} for n, (name, above) in enumerate(names)]
    assert classes(instances(categories, [2, 1])) == ["person", "horse"]
    assert read_labels("boxes.json").vocabulary.objects == ("horse", "person")


@pytest.mark.parametrize("with_file_names", [False, True])
def test_ultralytics_names_images_by_their_stems(with_file_names):
    stems = {"yard.jpg": "yard", "0001.jpg": 1, "a_jpg.rf.0c1d2e3f4a.jpg": "a_jpg.rf.0c1d2e3f4a"}
    content = [
        result("person", stem, (x, 0, 9, 9), **({"file_name": name} if with_file_names else {}))
        for x, (name, stem) in enumerate(stems.items())
    ]
    boxes = box_file(content, stems)
    assert [boxes(name, SIZE).boxes[0, 0] for name in stems] == [0, 1, 2]


def test_what_matches_nothing_is_said():
    with pytest.warns(InputWarning, match=r"1 of its 2 images match no source \(barn.jpg\)"):
        box_file([result("person"), result("person", "barn.jpg")])
    with pytest.warns(InputWarning, match=r"no box for 1 of the 2 sources \(barn.jpg\)"):
        box_file([result("person")], ["yard.jpg", "barn.jpg"])


@pytest.mark.parametrize("name", ["202401011200.jpg", "000000000001.jpg", "a.jpg"])
def test_one_camera_never_gets_anothers_boxes(name):
    for camera in ["cam1", "cam2"]:
        Path(camera).mkdir()
        Path(camera, name).write_text(camera)
    first, second = (result("person", f"cam{n}/{name}", (n, 0, 9, 9)) for n in (1, 2))
    with pytest.warns(InputWarning, match="match no source"):
        assert box_file([first, second], [name], "cam2")(name, SIZE).boxes[0, 0] == 2
    for names, folder in [([f"cam2/{name}"], "."), ([name], "cam2")]:
        with pytest.raises(InputError, match="has none of these images"):
            box_file([first], names, folder)
    Path("cam2", name).write_text("cam1")  # a copy
    assert len(box_file([first], [name], "cam2")(name, SIZE)) == 1


def test_a_folder_of_yolo_text_is_scaled_to_each_image():
    Path("run/labels").mkdir(parents=True)
    Path("run/labels/yard.txt").write_text("0 0.5 0.5 0.25 0.5 0.75\r\n")
    detections = BoxFile("run", [Source("yard.jpg", Path("yard.jpg"))], "coco80")("yard.jpg", SIZE)
    assert (detections.boxes.tolist(), detections.scores.tolist()) == ([[120, 60, 200, 180]], [0.75])


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("val2014/COCO_val2014_000000000328.jpg", "train2017/000000000328.jpg", True),
        ("328", "images/COCO_val2014_000000000328.jpg", True),
        ("val2017/000000000328.jpg", "images/000000000328.jpg", True),
        ("C:\\data\\day 1\\a.JPG", "./day 1/a.jpg", True),
        ("train/a", "a.jpg", True),
        ("12345678-site.jpg", "site.jpg", True),
        ("cam1/000000000328.jpg", "cam2/000000000328.jpg", False),
        ("a.png", "a.jpg", False),
        ("a.png", "a.png.jpg", False),
        ("7.jpg", "007.jpg", False),
        ("20240101-site.jpg", "site.jpg", False),
        ("0a1b2c3d-site.jpg", "4e5f6a7b-site.jpg", False),
    ],
)
def test_names_of_one_image(one, other, same):
    assert (match_names([one], [other])[0] == 0) == (match_names([other], [one])[0] == 0) == same


NAMES = st.builds(
    "{}{}{}".format,
    st.sampled_from(["", "a/", "b/", "a/b/"]),
    st.sampled_from(["x", "7", "007", "000000000007", "COCO_val2014_000000000007", "0a1b2c3d-x"]),
    st.sampled_from(["", ".jpg", ".png"]),
)


@given(st.lists(NAMES, unique=True), st.lists(NAMES, unique=True))
def test_no_image_is_matched_twice_and_order_plays_no_part(names, known):
    rows = match_names(names, known).tolist()
    matched = [row for row in rows if row >= 0]
    assert len(matched) == len(set(matched))
    assert all(known[row] == name for name, row in zip(names, rows, strict=True) if name in known)
    backwards = match_names(names[::-1], known[::-1]).tolist()[::-1]
    assert rows == [len(known) - 1 - row if row >= 0 else -1 for row in backwards]
