import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ipnet_hoi import evaluate, read_labels, read_predictions
from ipnet_hoi.data.scenes import make_scenes

SUBJECT = [0, 0, 40, 100]
HALF_OF_IT = [0, 0, 40, 50]
PASSER_BY = [30, 0, 70, 100]


def write_people(path, actions):
    images = [
        {
            "file": f"{number}.jpg",
            "boxes": [{"class": "person", "box": SUBJECT}],
            "interactions": [{"person": 0, "verb": action}],
        }
        for number, action in enumerate(actions)
    ]
    Path(path).write_text(json.dumps({"images": images}))


def write_triplets(path, rows):
    lines = []
    for number, box, verb, thing, score in rows:
        line = {"image": f"{number}.jpg", "human_box": box, "verb": verb, "score": score}
        if thing:
            line |= {"object": thing, "object_box": [5, 5, 9, 9]}
        lines.append(json.dumps(line) + "\n")
    Path(path).write_text("".join(lines))


def plain_ap(actions, rows, action):
    best = {}
    for number, box, verb, _, score in rows:
        if verb.lower().replace(" ", "_") == action and box != PASSER_BY:
            best[number] = max(score, best.get(number, 0))
    hits = [actions[number] == action for number in sorted(best, key=lambda number: (-best[number], number))]
    return sum(np.mean(hits[: rank + 1]) for rank, hit in enumerate(hits) if hit) / actions.count(action)


ROWS = st.tuples(
    st.integers(0, 5),
    st.sampled_from([SUBJECT, HALF_OF_IT, PASSER_BY]),
    st.sampled_from(["smoking", "Playing Guitar", "playing_guitar", "stand"]),
    st.sampled_from([None, "guitar"]),
    st.sampled_from([0.1, 0.3, 0.5, 0.7, 0.9]),
)


@given(st.lists(st.sampled_from(["smoking", "playing_guitar"]), min_size=6, max_size=6), st.lists(ROWS, max_size=30))
def test_person_map_follows_its_definition(tmp_path, actions, rows):
    rows = [(0, PASSER_BY, actions[0], None, 1.0), *rows]
    write_people(tmp_path / "people.json", actions)
    write_triplets(tmp_path / "p.jsonl", rows)
    report = evaluate(read_labels(tmp_path / "people.json"), read_predictions(tmp_path / "p.jsonl"))
    assert report.mean_ap == pytest.approx(np.mean([plain_ap(actions, rows, action) for action in set(actions)]))


def test_the_command_gives_person_map_with_every_analysis(cli):
    write_people("people.json", ["smoking", "reading"])
    rows = [
        (0, SUBJECT, "smoking", "cigarette", 0.5),
        (1, SUBJECT, "smoking", "pen", 0.9),
        (1, SUBJECT, "sit", None, 1),
    ]
    write_triplets("p.jsonl", rows)
    analyses = ["--errors", "--intervals", "--by-verb", "--per-class"]
    scores = json.loads(cli("evaluate", "people.json", "p.jsonl", "--json", *analyses).out)
    assert scores["person"] == {"mean": 0.25, "ap": {"reading": 0, "smoking": 0.5}}
    assert [kind for kind, cost in scores["errors"].items() if cost["false"]] == ["wrong verb"]
    assert "default" not in scores
    assert scores["notes"] == ["No prediction has these labelled verbs, which score 0: reading."]
    assert "person mAP  mean  25.00" in cli("evaluate", "people.json", "p.jsonl", *analyses).out


def test_default_map_stays_where_the_classes_are_the_labels(cli):
    write_people("people.json", ["smoking"])
    write_triplets("p.jsonl", [(0, PASSER_BY, "smoking", None, 0.9), (0, SUBJECT, "smoking", None, 0.5)])
    scores = json.loads(cli("evaluate", "people.json", "p.jsonl", "--json").out)
    assert (scores["person"]["mean"], scores["default"]["full"]) == (1, 0.5)


def test_predictions_with_none_of_the_verbs_are_refused(cli):
    write_people("people.json", ["smoking"])
    write_triplets("p.jsonl", [(0, SUBJECT, "hold", "cup", 0.9)])
    assert "none of its verbs (hold)" in cli("evaluate", "people.json", "p.jsonl", status=1).err


def test_labels_with_objects_have_no_person_map():
    assert list(evaluate(make_scenes(6), {}).results) == ["default", "known_object"]
