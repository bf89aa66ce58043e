import gzip
import json
from dataclasses import replace

import numpy as np
import pytest
import strategies
from hypothesis import assume, given
from hypothesis import strategies as st

from bench import literal
from ipnet_hoi import Detections, evaluate, write_labels
from ipnet_hoi.core.records import Labels, Sample, link
from ipnet_hoi.core.vocabulary import Action, Vocabulary
from ipnet_hoi.data.predictions import Predictions, write_lines
from ipnet_hoi.data.scenes import make_scenes
from ipnet_hoi.evaluation.errors import error_costs
from ipnet_hoi.evaluation.report import sloppy_predictions

ONE_CLASS = Vocabulary(("person", "ball"), (Action("kick"),))
coarse = st.sampled_from([(0, 0, 4, 4), (0, 0, 4, 2), (0, 0, 4, 3), (1, 0, 5, 4), (2, 0, 6, 4)])  # ties, and IoU 0.5
pairs = st.tuples(st.integers(0, 2), coarse, coarse)


def scene_of(rows, image):
    own = [row for row in rows if row[0] == image]
    found = Detections.of([box for row in own for box in row[1:3]], ["person", "ball"] * len(own))
    return found, np.array([[2 * n, 0, 2 * n + 1] for n in range(len(own))], dtype=int).reshape(-1, 3), own


@given(st.lists(pairs, min_size=1, max_size=10), st.lists(st.tuples(pairs, st.sampled_from([0, 0.5, 1])), max_size=20))
def test_ap_equals_the_literal_rules(truth, guesses):
    guesses = [(*pair, score) for pair, score in guesses]
    samples = []
    found = {}
    for image in range(3):
        samples.append(Sample(f"{image}.jpg", None, *scene_of(truth, image)[:2]))
        boxes, links, own = scene_of(guesses, image)
        found[f"{image}.jpg"] = link(ONE_CLASS, boxes, links, [row[3] for row in own])
    assert evaluate(Labels(ONE_CLASS, samples), found).mean_ap == pytest.approx(literal.hico_ap(truth, guesses))


@given(strategies.labels("vcoco"))
def test_the_labels_score_one_on_themselves(labels):
    assume(any(len(sample.links) for sample in labels.samples))
    report = evaluate(labels, {sample.name: labels.interactions(sample) for sample in labels.samples})
    assert all(np.nanmin(result.ap, initial=1) == 1 for result in report.results.values())


@given(strategies.seeds)
def test_the_order_of_lines_and_the_scale_of_scores_do_not_matter(seed):
    labels = make_scenes(4)
    found = Predictions.of(sloppy_predictions(labels, seed))
    other = found[np.random.default_rng(seed).permutation(len(found))]
    other = replace(other, found=replace(other.found, scores=other.found.scores * 7 - 3))
    report = evaluate(labels, found)
    assert evaluate(labels, other).mean_ap == report.mean_ap
    assert all(-1e-9 <= cost.mean_ap <= 1 - report.mean_ap + 1e-9 for cost in error_costs(report).values())


@pytest.fixture
def lines(cli, tmp_path):
    labels = make_scenes(12)
    write_labels(labels, tmp_path / "labels.json")
    write_lines(Predictions.of(sloppy_predictions(labels)), tmp_path / "clean.jsonl")
    return (tmp_path / "clean.jsonl").read_text()


RESPELLINGS = {
    "byte-order mark": lambda text: "\ufeff" + text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "blank lines": lambda text: "\n\n" + text.replace("\n", "\n \n"),
    "no last newline": str.rstrip,
    "letter case": lambda text: text.replace('"hold"', '"Hold"', 3).replace('"ball"', '"BALL"'),
    "with the folder": lambda text: text.replace('"scene_', '"images\\\\scene_'),
    "one json list": lambda text: json.dumps([json.loads(line) for line in text.splitlines()], indent=1),
    "one json list on one line": lambda text: json.dumps([json.loads(line) for line in text.splitlines()]),
    "scores as strings": lambda text: "\n".join(
        json.dumps((own := json.loads(line)) | {"score": str(own["score"])}) for line in text.splitlines()
    ),
}


@pytest.mark.parametrize("name", RESPELLINGS)
def test_files_as_people_save_them(cli, lines, tmp_path, name):
    (tmp_path / "saved.jsonl").write_bytes(RESPELLINGS[name](lines).encode())
    clean, saved = (cli("evaluate", "labels.json", file, "--json").out for file in ["clean.jsonl", "saved.jsonl"])
    assert saved == clean


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"image": "elsewhere.jpg"}, "another split"),
        ({"verb": "juggle"}, "juggle"),
        ({"object": "anvil", "object_box": [0, 0, 5, 5]}, "anvil"),
        ({"object": None, "object_box": [0, 0, 5, 5]}, "no object"),
        ({"object": "ball", "object_box": [9, 0, 5, 5]}, "object_box"),
        ({"human_box": [9, 0, 5, 5]}, "human_box must be"),
        ({"human_box": [0, 0, 5]}, "line 2"),
        ({"human_box": [float("nan"), 0, 5, 5]}, "line 2"),
        ({"score": "nan"}, "score must be"),
        ({"score": None}, "line 2"),
    ],
)
def test_bad_lines_get_an_error_and_no_number(cli, lines, tmp_path, change, message):
    first, second, *rest = lines.splitlines()
    (tmp_path / "bad.jsonl").write_text("\n".join([first, json.dumps(json.loads(second) | change), *rest]))
    outcome = cli("evaluate", "labels.json", "bad.jsonl", status=1)
    assert message in outcome.err and "bad.jsonl" in outcome.err and not outcome.out


def test_cut_off_and_swapped_files(cli, lines, tmp_path):
    (tmp_path / "cut.jsonl").write_text(lines[:-9])
    (tmp_path / "cut.jsonl.gz").write_bytes(gzip.compress(lines.encode())[:-30])
    (tmp_path / "cut.json").write_text((tmp_path / "labels.json").read_text()[:-99])
    assert "truncated" in cli("evaluate", "labels.json", "cut.jsonl", status=1).err
    assert "cut off" in cli("evaluate", "labels.json", "cut.jsonl.gz", status=1).err
    assert "cut.json: not complete" in cli("evaluate", "cut.json", "clean.jsonl", status=1).err
    assert "Labels come first" in cli("evaluate", "clean.jsonl", "labels.json", status=1).err


def test_no_predictions_score_zero(cli, lines, tmp_path):
    (tmp_path / "none.jsonl").touch()
    assert json.loads(cli("evaluate", "labels.json", "none.jsonl", "--json").out)["default"]["full"] == 0


def test_every_analysis_at_once(cli, lines, tmp_path):
    flags = ["--per-class", "--by-verb", "--errors", "--intervals"]
    text = cli("evaluate", "labels.json", "clean.jsonl", *flags, "--plots", "plots").out
    scores = json.loads(cli("evaluate", "labels.json", "clean.jsonl", *flags, "--json").out)
    low, high = scores["intervals"]["default"]["full"]
    assert "wrong pairing" in text and low < scores["default"]["full"] < high and len(scores["by_verb"]) == 4
    assert sorted(path.name for path in (tmp_path / "plots").iterdir()) == ["ap_by_verb.png", "precision_recall.png"]
