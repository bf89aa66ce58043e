"Labels and predictions as other tools and people write them."

import gzip
import io
import json
import pickle
import zipfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat

from ipnet_hoi import InputError, read_labels, read_predictions
from ipnet_hoi.core.files import InputWarning
from ipnet_hoi.data.formats import with_nearby_photographs

RIDER = [100, 20, 170, 170]
HORSE = [70, 90, 230, 220]


def write(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(content if isinstance(content, str) else json.dumps(content))


def write_lines(name, lines):
    write(name, "".join(json.dumps(line) + "\n" for line in lines))


def photograph(name):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (320, 240)).save(name)


def ride(name, *more_boxes, rider="person"):
    boxes = [{"class": rider, "box": RIDER}, {"class": "horse", "box": HORSE}, *more_boxes]
    return {"file": name, "boxes": boxes, "interactions": [{"person": 0, "verb": "ride", "object": 1}]}


def line(**changes):
    triplet = {"image": "a.jpg", "human_box": RIDER, "verb": "ride", "object": "horse", "object_box": HORSE}
    return triplet | {"score": 0.9} | changes


def inspected(cli, *arguments, status=0):
    return json.loads(cli("inspect", *arguments, "--json", status=status).out)


def test_images_without_predictions_are_counted(cli):
    write("labels.json", {"images": [ride(f"{name}.jpg") for name in "abcd"]})
    write_lines("p.jsonl", [line()])
    assert "3 of the 4 images have no prediction" in cli("evaluate", "labels.json", "p.jsonl").out
    assert json.loads(cli("evaluate", "labels.json", "p.jsonl", "--json").out)["default"]["full"] == 3 / 11


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ([], "There are no predictions"),
        ([line(human_box=[0.3, 0.1, 0.5, 0.7], object_box=[0.2, 0.4, 0.7, 0.9])], "not in pixels"),
        ([line(human_box=[300, 60, 510, 510])], "0 of the 1 human boxes overlap"),
        ([line(object_box=[0, 0, 9, 9])], "No object box overlaps"),
        ([line(object=None, object_box=None)], "No prediction has an object box"),
        ([line(object="unicorn", object_box=None)], "No prediction has an object box"),
        ([line(verb="feed")], "No prediction has a verb that is labelled"),
        ([line(object="cow")], "labelled together"),
    ],
)
def test_a_score_of_0_says_why(cli, lines, cause):
    vocabulary = {"objects": ["horse", "cow"], "verbs": ["ride", "feed"]}
    write("labels.json", {"vocabulary": vocabulary, "images": [ride("a.jpg")]})
    write_lines("p.jsonl", lines)
    assert cause in cli("evaluate", "labels.json", "p.jsonl").out


def test_labels_in_fractions_are_refused(cli):
    write("labels.json", {"images": [{"file": "a.jpg", "boxes": [{"class": "person", "box": [0.1, 0.2, 0.5, 1]}]}]})
    assert "not in pixels" in cli("convert", "labels.json", "out.json", "--skip-bad", status=1).err


def test_every_command_shows_a_readers_warnings_and_python_gets_them(cli):
    write("labels.json", {"images": [ride(f"{name}.jpg", rider="jockey") for name in "abc"]})
    write_lines("p.jsonl", [line()])
    for command in [["evaluate", "labels.json", "p.jsonl", "--json"], ["convert", "labels.json", "out.json"]]:
        (warning,) = cli(*command).err.splitlines()
        assert warning.startswith("warning: labels.json: image a.jpg") and "2 more like it" in warning
    with pytest.warns(InputWarning, match="'jockey', not a person"):
        read_labels("labels.json")
    assert not cli("evaluate", "labels.json", "p.jsonl", "--person", "jockey").err


def test_inspect_flags_one_thing_boxed_twice(cli):
    again = {"class": "Person", "box": [102, 22, 171, 168]}
    neighbour = {"class": "person", "box": [130, 20, 200, 170]}
    write("labels.json", {"images": [ride("a.jpg", neighbour, again), ride("b.jpg", neighbour)]})
    (fault,) = inspected(cli, "labels.json")["faults"]
    assert (fault["image"], fault["field"]) == ("a.jpg", "boxes 0 and 3") and "boxed twice" in fault["problem"]


def test_photographs_that_fail_to_match_are_never_passed_over_in_silence(cli):
    write("labels.json", {"images": [ride("a.jpg"), ride("b.jpg")]})
    photograph("images/other.jpg")
    with pytest.raises(InputError, match=r"holds none of the images of labels.json \(a.jpg, b.jpg\). It has other.jpg"):
        read_labels("labels.json", images="images")
    with pytest.warns(InputWarning, match="no photograph nearby"):
        with_nearby_photographs(read_labels("labels.json"))
    photograph("images/a.jpg")
    with pytest.warns(InputWarning, match=r"1 of its 2 images are not in images \(b.jpg\)"):
        read_labels("labels.json", images="images")
    photograph("more/b.jpg")
    assert all(sample.image for sample in read_labels("labels.json", images=["images", "more"]).samples)


def test_bad_rows_stop_a_file_unless_they_are_to_be_skipped(cli):
    pairs = [
        {"boxes_h": [RIDER], "boxes_o": [HORSE], "hoi": [0], "object": [1], "verb": [0]},
        {"boxes_h": [RIDER] * 2, "boxes_o": [HORSE] * 2, "hoi": [0, 0], "object": [1, 1], "verb": [1, 0]},
        {"boxes_h": [RIDER] * 2, "boxes_o": [[9, 9, 1, 1], HORSE], "hoi": [0, 0], "object": [1, 1], "verb": [0, 0]},
        {"boxes_h": [RIDER] * 2, "boxes_o": [HORSE] * 2, "hoi": [0, 0], "object": [7, 1], "verb": [0, 0]},
    ]
    classes = {
        "objects": ["person", "cart", "glove"],
        "verbs": ["push", "wear"],
        "correspondence": [[0, 1, 0], [1, 2, 1]],
    }
    write("labels.json", classes | {"annotation": pairs, "filenames": list("abcd"), "size": [[320, 240]] * 4})
    assert "--skip-bad" in cli("convert", "labels.json", "out.json", status=1).err
    assert "skipped 3 " in cli("convert", "labels.json", "out.json", "--skip-bad").err
    labels = read_labels("out.json")
    assert [labels.interactions(sample).phrases for sample in labels.samples] == [["push cart"]] * 4
    assert {tuple(labels.interactions(sample).object_boxes[0]) for sample in labels.samples} == {(69, 89, 230, 220)}


def test_a_pair_may_have_a_list_of_verbs(cli):
    boxes = [{"bbox": RIDER, "category_id": 1}, {"bbox": HORSE, "category_id": 19}]
    links = [{"subject_id": 0, "object_id": 1, "category_id": [37, 77]}]
    write("labels.json", [{"file_name": "a.jpg", "annotations": boxes, "hoi_annotation": links}])
    assert inspected(cli, "labels.json", "--vocabulary", "hico")["classes"] == {"hold horse": 1, "ride horse": 1}
    unnamed = inspected(cli, "labels.json", status=1)
    assert unnamed["totals"]["interactions"] == 2 and "--vocabulary" in unnamed["faults"][0]["problem"]


def guesses(person, horse, verb, key="file_name"):
    boxes = [{"bbox": RIDER, "category_id": person}, {"bbox": HORSE, "category_id": horse}]
    links = [{"subject_id": 0, "object_id": 1, "category_id": verb, "score": 0.9}]
    return [{key: "HICO_test2015_00000007.jpg", "predictions": boxes, "hoi_prediction": links}]


@pytest.mark.parametrize(
    "content", [guesses(1, 19, 77), guesses(0, 17, 76), guesses(0, 17, 76, "filename"), {"preds": guesses(0, 17, 76)}]
)
def test_ppdm_counts_from_1_and_qpic_from_0(cli, content):
    write("results.json", content)
    cli("convert", "results.json", "out.jsonl", "--vocabulary", "hico")
    assert read_predictions("out.jsonl").found.phrases == ["ride horse"]


def test_predictions_whose_subjects_are_no_people_are_refused(cli):
    write("results.json", guesses(49, 37, 76))
    assert (
        "subjects have the class 49" in cli("convert", "results.json", "o.jsonl", "--vocabulary", "hico", status=1).err
    )


class CacheTemplate(defaultdict):
    def __init__(self, **record):
        super().__init__()
        self.update(record)


RECORD = {"image_id": 7, "person_box": RIDER, "ride_agent": 0.9, "ride_instr": [*HORSE, 0.9]}


@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_upts_records_answer_for_missing_keys(cli, protocol):
    write("labels.json", {"vocabulary": "vcoco", "images": [ride("COCO_val2014_000000000007.jpg")]})
    Path("cache.pkl").write_bytes(pickle.dumps([CacheTemplate(**RECORD)], protocol))
    assert json.loads(cli("evaluate", "labels.json", "cache.pkl", "--json").out)["scenario_1"]["mean_24"] == 1
    predictions = read_predictions("cache.pkl")
    sitting = predictions.found[predictions.found.verbs == "sit"]
    assert (sitting.object_boxes.tolist(), sitting.scores.tolist()) == ([[0, 0, 1.1, 1.1]], [0])
    assert sorted(predictions.agents.found.scores) == [0] * 25 + [0.9]


def test_unknown_keys_in_a_pickle_are_named(cli):
    Path("some.pkl").write_bytes(pickle.dumps([RECORD | {"hold obj": [*HORSE, 0.5]}]))
    with pytest.warns(InputWarning, match="not scored: hold obj"):
        read_predictions("some.pkl")
    Path("all.pkl").write_bytes(pickle.dumps([{"image_id": 7, "person_box": RIDER, "ride": 0.9}]))
    with pytest.raises(InputError, match=r"none of V-COCO's keys.* but ride"):
        read_predictions("all.pkl")


def test_a_videos_frame_time_and_track_survive_convert(cli):
    lines = [line(image="clip#2.mp4", frame=frame, time=frame / 4, track=frame + 1, role=None) for frame in (0, 0, 9)]
    write_lines("p.jsonl", [*lines, line(role=None)])
    cli("convert", "p.jsonl", "out.jsonl.gz")
    assert list(map(json.loads, gzip.decompress(Path("out.jsonl.gz").read_bytes()).splitlines())) == [
        *lines,
        line(role=None),
    ]


def test_an_empty_file_is_called_empty_but_a_run_may_have_found_nothing(cli):
    write("labels.json", " \n")
    write("p.jsonl", "")
    assert "labels.json: is empty" in cli("convert", "labels.json", "out.json", status=1).err
    assert "wrote 0 triplets" in cli("convert", "p.jsonl", "out.pkl", "--to", "vcoco-pickle").out


def test_plots_with_odd_names_give_no_traceback(cli):
    write("labels.json", {"images": [ride("a.jpg")]})
    write_lines("p.jsonl", [line()])
    for name in ["x.foo", "x", "x.pgf"]:
        assert ".png" in cli("inspect", "labels.json", "--plot", name, status=1).err
    assert "takes a folder" in cli("evaluate", "labels.json", "p.jsonl", "--plots", "p.jsonl", status=1).err
    cli("evaluate", "labels.json", "p.jsonl", "--plots", "x.foo")
    assert sorted(path.name for path in Path("x.foo").iterdir()) == ["ap_by_verb.png", "precision_recall.png"]


def test_gzipped_labels_and_sizes_under_other_names(cli):
    Path("labels.json.gz").write_bytes(gzip.compress(json.dumps({"images": [ride("day/a.jpg")]}).encode("utf-8-sig")))
    write("sizes.json", {"a.jpg": [320, 240]})
    assert inspected(cli, "labels.json.gz", "--sizes", "sizes.json")["totals"]["image sizes"] == 1
    write("sizes.json", {"b.jpg": [320, 240]})
    assert "has none of the images" in cli("inspect", "labels.json.gz", "--sizes", "sizes.json", status=1).err


def test_a_word_is_not_mistaken_for_an_archives_signature(cli):
    write("labels.json", '{"images": [{"file": "'.rjust(256) + 'mustard.jpg"}]}')
    assert inspected(cli, "labels.json")["format"] == "simple"


def test_a_blank_class_is_a_fault_of_its_own_image(cli):
    write("labels.json", {"images": [ride("a.jpg"), ride("b.jpg", rider=" ")]})
    (fault,) = inspected(cli, "labels.json", status=1)["faults"]
    assert (fault["image"], fault["field"]) == ("b.jpg", "boxes[0].class")


def test_odgt(cli):
    boxes = [{"tag": "person", "box": [100, 20, 70, 150]}, {"tag": "horse", "box": [70, 90, 160, 130]}]
    links = [{"subject_id": 0, "object_id": 1, "interaction": "ride"}]
    write_lines("labels.odgt", [{"file_name": name, "gtboxes": boxes, "hoi": links} for name in "ab"])
    assert inspected(cli, "labels.odgt")["classes"] == {"ride horse": 2}
    assert read_labels(".").samples[1].detections.boxes.tolist() == [RIDER, HORSE]


def voc(filename, *things):
    box = "<bndbox><xmin>101</xmin><ymin>21.0</ymin><xmax>170</xmax><ymax>170</ymax></bndbox>"
    hand = "<part><name>hand</name><bndbox><xmin>1</xmin></bndbox></part>"
    objects = "".join(f"<object>{hand}<name>{name}</name>{actions}{box}</object>" for name, actions in things)
    return f'<?xml version="1.0"?>\n<annotation verified="yes"><filename>{filename}</filename>{objects}</annotation>'


def test_voc_and_stanford_40_actions(cli):
    flags = "<actions><jumping>0</jumping><phoning>1</phoning><walking>1</walking><other>0</other></actions>"
    idle = "<actions><jumping>0</jumping><other>1</other></actions>"
    write("set/a.xml", voc("a.jpg", ("person", flags), ("person", idle), ("person", ""), ("dog", "")))
    write("set/day/b.xml", voc("stale.jpg", ("person", "<action> phoning </action>")))
    photograph("set/day/b.png")
    labels = read_labels("set")
    first, second = labels.samples
    assert (labels.interactions(first).phrases, first.bystanders) == (["phoning", "walking"], (2,))
    assert (second.name, labels.interactions(second).human_boxes.tolist()) == ("day/b.png", [RIDER])
    assert inspected(cli, "set/day/b.xml")["classes"] == {"phoning": 1}
    write("set/c.xml", "<annotation><object>")
    assert "c.xml" in cli("inspect", "set", status=1).err


def test_a_yolo_dataset_finds_its_classes_and_photographs(cli):
    write("set/data.yaml", "names: [helmet, person]")
    write("set/README.roboflow.txt", "Exported")
    for split in ["train", "valid"]:
        write(f"set/{split}/labels/a.txt", "1 0.5 0.5 0.25 0.5\n")
        photograph(f"set/{split}/images/a.jpg")
    write("set/train/labels/nothing.txt", "")
    photograph("set/train/images/nothing.jpg")
    assert [sample.detections.boxes.tolist() for sample in read_labels("set").samples] == [
        [[120, 60, 200, 180]],
        [],
        [[120, 60, 200, 180]],
    ]
    assert inspected(cli, "set/valid/labels/a.txt")["totals"]["people"] == 1


def test_a_lone_yolo_file_says_what_it_needs(cli):
    write("a.txt", "0 0.42 0.40 0.22 0.62\n17 0.47 0.65 0.50 0.54\n")
    outcome = cli("inspect", "a.txt", status=1)
    assert "yolo format" in outcome.out and "--vocabulary" in outcome.err and "--images" in outcome.err


def saved(save):
    file = io.BytesIO()
    save(file)
    return file.getvalue()


def zipped(name):
    def save(file):
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr(name, "x")

    return saved(save)


FOREIGN = {
    "one image's detections": json.dumps({"boxes": [RIDER], "labels": [0], "scores": [0.9]}).encode(),
    "MATLAB file with the variables x": saved(lambda file: savemat(file, {"x": np.eye(2)})),
    "format 7.3": b"MATLAB 7.3 MAT-file",
    "GEN-VLKT": json.dumps(str({"preds": guesses(0, 17, 76), "gts": []})).encode(),
    "Python's text": str(guesses(0, 17, 76)).encode(),
    "an image": saved(lambda file: Image.new("RGB", (4, 4)).save(file, "JPEG")),
    "an archive": zipped("labels.json"),
    "a spreadsheet": zipped("[Content_Types].xml"),
    "PyTorch": zipped("model/data.pkl"),
    "NumPy": saved(lambda file: np.savez(file, boxes=np.eye(2))),
    "UTF-16": json.dumps({"images": []}).encode("utf-16"),
    "Git LFS": b"version https://git-lfs.github.com/spec/v1\n",
    "a web page": b"<!DOCTYPE html><title>Sign in</title>",
    "CVAT": b'<?xml version="1.0"?>\n<annotations><version>1.1</version></annotations>',
    "not a Pascal VOC": b"<dataset/>",
    "LabelMe": b'{"shapes": [], "imagePath": "a.jpg"}',
    "a vocabulary": b'{"objects": [], "verbs": [], "classes": []}',
    "plain text": b"person\nhorse\n",
    "JSON lines with the keys image, bbox": b'{"image": 1, "bbox": []}\n{"image": 2, "bbox": []}\n',
    "list of plain values": b"[[1, 2, 3, 4]]",
}


@pytest.mark.parametrize("what", FOREIGN)
def test_a_file_that_is_not_read_is_called_what_it_is(cli, what):
    write("labels.json", {"images": [ride("a.jpg")]})
    Path("file").write_bytes(FOREIGN[what])
    for command in [["inspect", "file"], ["convert", "file", "out.json"], ["evaluate", "labels.json", "file"]]:
        message = cli(*command, status=1).err
        assert message.startswith("error: file: is ") and what in message and "Labels are read from" in message
