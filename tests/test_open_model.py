"""The shipped vspgmn-open.

Most tests stand in for the image tower by giving each person the vector of a built-in sentence. The others
download the image-text model.
"""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from ipnet_hoi import Predictor
from ipnet_hoi.core.files import InputError
from ipnet_hoi.core.records import Detections
from ipnet_hoi.data.scenes import make_scenes
from ipnet_hoi.model import unlabelled
from ipnet_hoi.model.batches import collate
from ipnet_hoi.model.saved import DEFAULT_MODEL, load_model, model_folder, save_model
from ipnet_hoi.model.transfer import transfer
from ipnet_hoi.open.crops import MAX_CROPS
from ipnet_hoi.open.features import unseen
from ipnet_hoi.open.lexicon import built_in_bank

BLANK = Image.new("RGB", (440, 300), "grey")
RIDER = Detections.of([[130, 20, 200, 190], [60, 90, 290, 290]], ["person", "horse"], [0.99, 0.99])
AT_THE_MOUTH = Detections.of([[100, 20, 300, 300], [160, 80, 195, 130]], ["person", "cell phone"], [0.99, 0.6])


@pytest.fixture(scope="module")
def model():
    return load_model()


def seeing(predictor, *texts):
    "`predictor` with eyes to which the people look like `texts`, in turn."
    network = predictor.model.network
    bank = [phrase.text for phrase in predictor.model.config.bank]

    def features(sample):
        arrays = unseen(len(sample.given))
        for row, text in zip(np.flatnonzero(sample.given.is_person), texts, strict=True):
            direction = network.bank_vectors[bank.index(text)] - network.bank_vectors.mean(dim=0)
            arrays["vectors"][row] = (0.7 * network.competition.mean_person + 0.13 * direction / direction.norm()).cpu()
            arrays["detail"][row] = 180
        return replace(sample, features=arrays)

    return predictor.with_steps(features=features)


def test_it_is_the_default_is_small_and_has_todays_phrases(model):
    assert DEFAULT_MODEL == "vspgmn-open"
    assert sum(path.stat().st_size for path in model_folder(DEFAULT_MODEL).iterdir()) <= 15_000_000
    assert model.config.bank == built_in_bank(), "open.toml has changed, so the model must be assembled again"


def test_one_thing_is_said_of_a_rider(model, no_text_tower):
    assert seeing(Predictor(model), "riding a horse")(BLANK, RIDER).phrases == ["ride horse"]


def test_the_pixels_win_over_the_detector(model, no_text_tower):
    phoning = seeing(Predictor(model), "talking on a cell phone")(BLANK, AT_THE_MOUTH)
    assert phoning.phrases == ["talk on cell phone"] and phoning.has_object.all()
    smoking = seeing(Predictor(model), "smoking a cigarette")(BLANK, AT_THE_MOUTH)
    assert [(line["verb"], line["object"], line["object_box"]) for line in smoking.to_records()] == [
        ("smoke", "cigarette", None)
    ]


def test_each_action_goes_to_its_person_and_its_object(model, no_text_tower):
    boxes = [[130, 20, 200, 190], [360, 90, 430, 290], [300, 10, 340, 40], [60, 90, 290, 290]]
    detections = Detections.of(boxes, ["person", "person", "horse", "horse"], [0.99] * 4)
    found = seeing(Predictor(model), "riding a horse", "playing the violin")(BLANK, detections)
    said = set(zip(found.human_rows, found.phrases, found.object_rows, strict=True))
    assert said == {(0, "ride horse", 3), (1, "play violin", -1)}


def test_a_phrase_scores_the_same_whichever_others_are_asked(no_text_tower):
    def scores(verbs, threshold):
        found = seeing(Predictor.load(verbs=verbs), "riding a horse")(BLANK, RIDER, threshold)
        return dict(zip(found.verbs, found.scores, strict=True))

    together = scores("Ride a horse,walking a dog,playing the cello", threshold=0)
    for phrase in ["Ride a horse", "walking a dog"]:
        assert scores(phrase, threshold=0)[phrase] == pytest.approx(together[phrase], rel=1e-3)
    assert together["Ride a horse"] > 0.9
    assert scores("walking a dog", threshold=None) == {}


def test_a_bare_verb_takes_any_detected_class(no_text_tower):
    predictor = seeing(Predictor.load(verbs="on top=ride"), "riding a camel")
    found = predictor(BLANK, replace(RIDER, labels=np.array(["person", "Yak"], dtype=object)), threshold=0)
    assert [(line["verb"], line["object"]) for line in found[found.has_object].to_records()] == [("on top", "Yak")]


@pytest.mark.parametrize("rows", [[], [1]], ids=["nothing", "only a horse"])
def test_nobody_is_there(model, no_text_tower, rows):
    assert not len(Predictor(model)(BLANK, RIDER[rows], threshold=0))


def test_other_models_take_no_phrases():
    with pytest.raises(InputError, match="vspgmn-open"):
        Predictor.load("vspgmn-hico", verbs="feed")


def test_a_crowd_costs_a_bounded_number_of_crops(model):
    boxes = [[x, y, x + 30, y + 80] for x in range(0, 400, 40) for y in (0, 100, 200)]
    features = model.with_features(unlabelled(BLANK, Detections.of(boxes, ["person"] * 30))).features
    assert len(features["windows"]) <= MAX_CROPS
    assert np.allclose(np.linalg.norm(features["vectors"], axis=1), 1, atol=1e-4)


def test_the_command_with_a_file_of_phrases(cli, tmp_path):
    BLANK.save(tmp_path / "a.png")
    boxes = [{"class": "person", "box": [130, 20, 200, 190]}]
    (tmp_path / "boxes.json").write_text(json.dumps({"images": [{"file": "a.png", "boxes": boxes}]}))
    (tmp_path / "phrases.txt").write_text("Plays the lute\nwearing a helmet\nmeditate\n")
    cli("predict", "a.png", "--verbs", "phrases.txt", "--detections", "boxes.json", "--threshold", 0, "--out", "out")
    lines = [json.loads(line) for line in (tmp_path / "out/predictions.jsonl").read_text().splitlines()]
    said = {(line["verb"], line["object"]) for line in lines}
    assert said == {("Plays the lute", "lute"), ("wearing a helmet", "helmet"), ("meditate", None)}


def test_fine_tuning_starts_from_the_names_and_keeps_what_it_learned(model, tmp_path):
    scenes = make_scenes(2)
    tuned = transfer(model, scenes.vocabulary)
    samples = [tuned.with_features(sample) for sample in scenes.samples]
    inputs, targets = map(collate, zip(*(tuned.transform.example(each, None, 0) for each in samples), strict=True))
    optimiser = torch.optim.Adam(tuned.network.parameters(), lr=1e-3)
    losses = []
    for _ in range(30):
        losses.append(tuned.loss(tuned.network(inputs), targets))
        optimiser.zero_grad()
        losses[-1].backward()
        optimiser.step()
    assert losses[-1] < losses[0] / 2

    save_model(tuned, tmp_path)
    again = transfer(load_model(tmp_path), scenes.vocabulary)
    for before, after in zip(tuned.interact(samples), again.interact(samples), strict=True):
        assert np.allclose(before.scores, after.scores, atol=1e-5)
