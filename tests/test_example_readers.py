"Folders of examples, spreadsheets, folds and confusions."

import csv
import io
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from ipnet_hoi import InputError, InputWarning, evaluate, read_labels, write_labels
from ipnet_hoi.cli import main
from ipnet_hoi.core.boxes import iou
from ipnet_hoi.core.records import join_labels, link
from ipnet_hoi.data.predictions import Predictions, write_lines
from ipnet_hoi.data.scenes import make_scenes
from ipnet_hoi.data.splitting import with_folds
from ipnet_hoi.evaluation.confusion import NOTHING, confusions, outcomes
from ipnet_hoi.evaluation.report import sloppy_predictions


def make_folders(root, *names):
    for shade, name in enumerate(names):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (8, 6), shade).save(root / name, "PNG")
    return root


def tags_of(labels):
    return {each.name: [labels.vocabulary.actions[action].verb for action, _ in each.tags] for each in labels.samples}


def test_the_clutter_of_a_real_folder_is_passed_over(tmp_path):
    make_folders(
        tmp_path, "Smoking/a.PNG", "Other/b.png", "loose.png", "__MACOSX/Smoking/c.png", "runs/mine/curves.png"
    )
    for name in ["runs/mine/model.json", "Smoking/.DS_Store", "Smoking/._a.PNG", "Smoking/Thumbs.db", "notes.txt"]:
        (tmp_path / name).write_text("clutter")
    (tmp_path / "welding").mkdir()
    with pytest.warns(InputWarning) as warnings:
        labels = read_labels(tmp_path)
    assert tags_of(labels) == {"Other/b.png": [], "Smoking/a.PNG": ["Smoking"]}
    assert "loose.png" in str(warnings[0].message) and "welding" in str(warnings[1].message)


def test_a_broken_photograph_is_named_or_skipped(tmp_path):
    make_folders(tmp_path, "smoking/a.png")
    (tmp_path / "smoking/b.jpg").write_text("not a picture")
    with pytest.raises(InputError, match="b.jpg"):
        read_labels(tmp_path)
    with pytest.warns(InputWarning, match="skipped 1"):
        assert len(read_labels(tmp_path, skip_bad=True)) == 1


@pytest.mark.parametrize("names", [["a.png"], ["images/train2014/a.png"], ["train/x/a.png", "val2017/x/b.png"]])
def test_other_folders_are_not_examples(tmp_path, names):
    with pytest.raises(InputError, match="a folder of photographs for each action"):
        read_labels(make_folders(tmp_path, *names))


def test_examples_survive_joining_and_converting(tmp_path):
    first = read_labels(make_folders(tmp_path / "1", "reading/a.png", "smoking/b.png", "none/c.png"))
    second = read_labels(make_folders(tmp_path / "2", "smoking/d.png", "none/e.png"))
    write_labels(join_labels([first, second]), tmp_path / "all.json")
    assert tags_of(read_labels(tmp_path / "all.json")) == tags_of(first) | tags_of(second)
    with pytest.raises(InputError, match="'reading' is not in"):
        join_labels([second, first])


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    order=st.permutations(range(7)),
    delimiter=st.sampled_from(",;\t"),
    mark=st.sampled_from(".,"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    start=st.sampled_from(["", "\ufeff", "sep={}\r\n"]),
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path_factory, order, delimiter, mark, quoting, ending, start):
    rows = [
        ["File Name", "Action", "xmin", "ymin", "xmax", "ymax", "notes"],
        ['café; "north", 1.jpg', "smoking", f"10{mark}5", "20", f"1200{mark}25", f"140{mark}125", "two\r\nlines"],
        [""] * 7,
        ["b.jpg", "None", "1", "2", "30", "40", ""],
    ]
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, quoting=quoting, lineterminator=ending).writerows(
        [row[column] for column in order] for row in rows
    )
    path = tmp_path_factory.mktemp("table") / "people.csv"
    path.write_bytes((start.format(delimiter) + text.getvalue()).encode())
    first, second = read_labels(path).samples
    assert (first.name, first.detections.boxes.tolist()) == (rows[1][0], [[10.5, 20, 1200.25, 140.125]])
    assert (first.links.tolist(), len(second.links), second.bystanders) == ([[0, 0, -1]], 0, ())


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"image,action\na.jpg,smoking", "needs the columns"),
        (b"image,action,x1,y1,x2,y2\na.jpg,smoking,1,5,2,30,40", "more cells than"),
        (b"image,action,x1,y1,x2,y2\na.jpg,smoking,1,2,,40", "row 2: a box must be four numbers"),
        (b"image;action;x1;y1;x2;y2\na.jpg;smoking;1;2;1.300;40", "thousands or a decimal"),
        (b"image;action;x1;y1;x2;y2\na.jpg;smoking;1,5;2.5;30;40", "some a decimal comma"),
        (b"image,action,x1,y1,x2,y2\ncaf\xe9.jpg,smoking,1,2,30,40", "CSV UTF-8"),
        (b"image,action,x1,y1,x2,y2\na.jpg,smoking,0.1,0.2,0.3,0.4", "not in pixels"),
    ],
)
def test_a_table_that_is_unclear_names_the_cause(tmp_path, content, cause):
    (tmp_path / "people.csv").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        read_labels(tmp_path / "people.csv")


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 3), min_size=1, max_size=30), st.integers(2, 6))
def test_folds_share_each_action_evenly(actions, count):
    scenes = make_scenes(1)
    blank = scenes.samples[0].with_links([])
    samples = [replace(blank, name=str(number), tags=((action, 0),)) for number, action in enumerate(actions)]
    folds = [sample.fold for sample in with_folds(replace(scenes, samples=samples), count).samples]
    for action, total in Counter(actions).items():
        own = [fold for fold, each in zip(folds, actions, strict=True) if each == action]
        assert own == [-1] if total == 1 else np.ptp(np.bincount(own, minlength=count)) <= 1


@pytest.mark.parametrize("seed", range(4))
def test_confusions_equal_those_of_a_plain_loop(seed):
    scenes = make_scenes(25, first_seed=100 * seed)
    predictions = sloppy_predictions(scenes, seed)
    expected = Counter()
    for sample in scenes.samples:
        found = predictions[sample.name].best_first()
        boxes = sample.detections.boxes
        for human, action, thing in sample.links[sample.links[:, 2] >= 0].tolist():
            others = {other for h, other, t in sample.links.tolist() if (h, t) == (human, thing)} - {action}
            overlaps = np.minimum(iou(found.human_boxes, boxes[human]), iou(found.object_boxes, boxes[thing]))
            is_on = (overlaps >= 0.5) & (found.objects == sample.detections.labels[thing])
            said = [each for each in found.action_ids[is_on] if each not in others]
            if said and said[0] != action:
                expected[scenes.vocabulary.actions[action].name, scenes.vocabulary.actions[said[0]].name] += 1
    report = evaluate(scenes, predictions)
    assert {(pair.verb, pair.taken_for): pair.times for pair in confusions(report)} == expected != {}
    assert (outcomes(report, 1.1).said == NOTHING).all()


def test_evaluate_says_what_is_confused(tmp_path, capsys):
    scenes = make_scenes(10)
    write_labels(scenes, tmp_path / "labels.json")
    kicks = {each.name: np.where(each.links == [-9, 0, -9], 2, each.links) for each in scenes.samples}
    found = {each.name: link(scenes.vocabulary, each.detections, kicks[each.name]) for each in scenes.samples}
    write_lines(Predictions.of(found), tmp_path / "found.jsonl")
    assert main(["evaluate", str(tmp_path / "labels.json"), str(tmp_path / "found.jsonl")]) == 0
    assert capsys.readouterr().out.splitlines()[1].split()[:2] == ["hold", "kick"]


def test_an_empty_action_is_not_taken_for_a_negative(tmp_path):
    rows = ["image,action,x1,y1,x2,y2", "a.jpg,smoking,0,0,9,9", "a.jpg,,10,0,19,9", "a.jpg,none,20,0,29,9"]
    (tmp_path / "people.csv").write_text("\n".join(rows))
    (sample,) = read_labels(tmp_path / "people.csv").samples
    assert (len(sample.detections), sample.links[:, 0].tolist(), sample.bystanders) == (3, [0], (1,))
