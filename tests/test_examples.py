"""Training from examples.

Most tests stand in for the detector and the image tower with made-up people, who look like a built-in sentence.
"""

import json
import re
import zlib
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from fastai.callback.core import Callback
from PIL import Image

from ipnet_hoi import Checkpoint, InputError, InputWarning, Predictor, hoi_dataloaders, hoi_learner, load_model, train
from ipnet_hoi.cli import main
from ipnet_hoi.core.records import Labels
from ipnet_hoi.data.scenes import make_scenes
from ipnet_hoi.examples import imagined_examples
from ipnet_hoi.open.box_training import teach_box_head
from ipnet_hoi.open.competition import VECTOR_WIDTH
from ipnet_hoi.open.features import unseen
from ipnet_hoi.open.patches import Patches, colour_patches
from ipnet_hoi.perception.candidates import Detector
from ipnet_hoi.training.best import best_epoch

NUMBERED = {"1": "playing the guitar", "2": "riding a horse", "3": "brushing teeth with a toothbrush"}
QUIET = {"progress": False, "device": "cpu", "bfloat16": False}


@pytest.fixture(scope="module")
def start():
    return load_model()


def said_of(model, start, text, seed=7):
    "What `model` reports of somebody who looks like `text`."
    (sample,) = imagined_examples(start, {"x": text}, count=1, seed=seed).samples
    (triplets,) = model.interact([sample])
    return list(triplets[triplets.scores >= model.config.threshold].verbs)


def test_numbered_folders_are_learned_and_strangers_are_left_alone(start, no_text_tower):
    run = train(imagined_examples(start, NUMBERED, count=5), init=start, epochs=2, **QUIET)
    assert [said_of(run.model, start, text) for text in NUMBERED.values()] == [["1"], ["2"], ["3"]]
    assert [said_of(run.model, start, text) for text in ["reading a book", "swimming"]] == [[], []]
    assert run.review.matrix.diagonal().tolist() == [5, 5, 5, 0]
    assert run.model.counts.sum() == 15, "holding out has cost the model an example"


def test_a_held_out_photograph_does_not_teach_the_head_that_scores_it(start):
    examples = imagined_examples(start, {"1": "playing the guitar", "2": "playing the guitar"}, count=20)
    others = imagined_examples(start, {"2": "playing the guitar"}, count=20, seed=1)
    retagged = [replace(sample, tags=((1, 0),)) for sample in others.samples]
    examples = replace(examples, samples=[*examples.samples[:20], *retagged])
    dls = hoi_dataloaders(examples, init=start, epochs=3, **QUIET)
    learn = hoi_learner(dls, progress=False)
    learn.fit_recipe()
    assert learn.review().report.mean_ap < 0.75  # the two classes differ only by noise
    remembered = learn.hoi_model.interact(examples.samples)
    assert [own.best_first().verbs[0] for own in remembered] == ["1"] * 20 + ["2"] * 20


def test_negatives_teach_what_is_nearly_the_action(start):
    examples = imagined_examples(start, {"1": "playing the guitar", "none": "playing the bass guitar"}, count=10)
    without = replace(examples, samples=examples.samples[:10])
    assert said_of(train(without, init=start, **QUIET).model, start, "playing the bass guitar") == ["1"]
    model = train(examples, init=start, **QUIET).model
    assert [said_of(model, start, text) for text in ["playing the guitar", "playing the bass guitar"]] == [["1"], []]


def test_one_example_of_each_is_enough_and_holds_nothing_out(start):
    run = train(imagined_examples(start, NUMBERED, count=1), init=start, epochs=1, **QUIET)
    assert run.review is None
    assert said_of(run.model, start, "riding a horse") == ["2"]


class PowerCut(Callback):
    def after_batch(self):
        if self.learn.training and len(self.learn.history) == 2:
            raise KeyboardInterrupt


def test_a_resumed_run_ends_with_the_best_epoch_of_an_unbroken_one(start, tmp_path, monkeypatch):
    monkeypatch.setattr("ipnet_hoi.training.checkpoint._LONGEST_WAIT", 0)
    examples = imagined_examples(start, {"1": "playing the guitar", "2": "playing the bass guitar"}, count=5)
    examples.samples[0], examples.samples[5] = (
        replace(examples.samples[0], tags=((1, 0),)),
        replace(examples.samples[5], tags=((0, 0),)),
    )
    settings = {"init": start, "epochs": 4, "lr": 0.3, **QUIET}
    unbroken = train(examples, **settings)
    assert best_epoch(unbroken.history).epoch < 4
    assert unbroken.report.mean_ap == pytest.approx(best_epoch(unbroken.history).mean_ap)

    with pytest.raises(KeyboardInterrupt):
        dls = hoi_dataloaders(examples, **settings)
        hoi_learner(dls, [Checkpoint(tmp_path), PowerCut()], progress=False).fit_recipe()
    with pytest.raises(InputError, match="other labels"):
        train(examples, tmp_path, resume=True, holdout=0.5, **QUIET)
    train(examples, tmp_path, resume=True, **QUIET)
    saved = load_model(tmp_path)
    torch.testing.assert_close(saved.network.state_dict(), unbroken.model.network.state_dict(), atol=0, rtol=0)
    assert saved.config == unbroken.model.config


def test_a_taught_model_is_a_start_for_other_examples(start):
    first = train(imagined_examples(start, NUMBERED, count=2), init=start, epochs=1, **QUIET).model
    second = train(imagined_examples(start, {"9": "swimming"}, count=3), init=first, epochs=1, **QUIET).model
    assert said_of(second, start, "swimming") == ["9"]


def test_photographs_without_people_are_named(start):
    examples = imagined_examples(start, NUMBERED, count=2)
    first = examples.samples[0]
    empty = replace(first, detected=first.detected[:0], features=unseen(0))
    with pytest.warns(InputWarning, match="nobody was found in 1 .*1/0.jpg"):
        hoi_dataloaders(replace(examples, samples=[empty, *examples.samples[1:]]), init=start, **QUIET)
    with pytest.warns(InputWarning), pytest.raises(InputError, match="nobody was found in any"):
        hoi_dataloaders(replace(examples, samples=[empty]), init=start, **QUIET)


@pytest.mark.parametrize("choice", [{"recipe": "tiny"}, {"init": "vspgmn-vcoco"}, {"recipe": "open-fine-tune"}])
def test_other_models_refuse_examples_without_boxes(start, choice):
    with pytest.raises(InputError, match="without boxes"):
        train(imagined_examples(start, NUMBERED, count=2), **choice, **QUIET)


class CentreDetector(Detector):
    "Finds one person in every image."

    name, classes, settings = "centre", ("person",), ("centre",)

    def prepare(self, image):
        return torch.zeros(1)

    def run(self, pixels):
        return {"boxes": np.array([[0.25, 0.0, 0.75, 1.0]]), "ids": np.array([0]), "scores": np.array([0.99])}


@pytest.fixture
def photographs(start, tmp_path, monkeypatch):
    "Folders of plain pictures. The red of each says what its person looks like, and the list has all that was loaded."
    loaded = []
    people = imagined_examples(start, NUMBERED, count=5).samples
    for number, sample in enumerate(people):
        path = tmp_path / "examples" / sample.name.replace(".jpg", ".png")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (200, 200), (number, 0, 0)).save(path)

    def look(tower, image, detections, keep_tokens):
        vectors = people[image.getpixel((0, 0))[0]].features["vectors"][1:]
        return unseen(1) | {"vectors": vectors, "detail": np.array([180.0])}

    def load_detector(*_):
        loaded.append("detector")
        return CentreDetector()

    monkeypatch.setattr("ipnet_hoi.open.features.look_at_people", look)
    monkeypatch.setattr("ipnet_hoi.open.features.image_tower", lambda *_: loaded.append("tower"))
    monkeypatch.setattr("ipnet_hoi.training.preparing.load_detector", load_detector)
    monkeypatch.chdir(tmp_path)
    return loaded


def test_the_command_from_folders_to_predictions(photographs, tmp_path, capsys, no_text_tower):
    assert main("train examples --out first --epochs 2".split()) == 0
    printed = capsys.readouterr().out
    assert "person mAP 100.00 on 15 images" in printed and "15 of 15 held-out labels are found" in printed
    review = json.loads((tmp_path / "first/review.json").read_text())
    assert review["threshold"] == load_model("first").config.threshold
    assert all(Image.open(tmp_path / "first" / name).width for name in ["confusion.png", "mistakes.png"])

    photographs.clear()
    assert main("train examples --out second --epochs 1 --cache first/cache".split()) == 0
    assert main("train examples --out first --epochs 3 --resume".split()) == 0
    assert photographs == [], "a run from the cache has loaded a frozen network"

    predictor = Predictor(load_model("first")).with_steps(detect=CentreDetector())
    assert predictor("examples/2/0.png").phrases == ["2 horse"]


def test_a_spreadsheet_whose_people_the_detector_misses(photographs, tmp_path, capsys):
    rows = [f"{path.parent.name}/{path.name};{path.parent.name};0;0;40,5;200" for path in tmp_path.glob("examples/*/*")]
    (tmp_path / "people.csv").write_text("\n".join(["image;action;x1;y1;x2;y2", *rows]), encoding="utf-8-sig")
    assert main("train people.csv --images examples --out run --epochs 1".split()) == 0
    assert "person mAP 100.00 on 15 images" in capsys.readouterr().out


@pytest.fixture
def small_start(start, monkeypatch):
    "An open model whose towers are stand-ins. Its people are unseen, and its patches show only their colour."

    def patches(image, windows):
        colours = colour_patches(image, windows).middle.repeat(1, 1, VECTOR_WIDTH // 4)
        return Patches(colours, F.normalize(colours, dim=-1))

    def sentences(texts):
        return torch.stack([start.network.bank_vectors[zlib.crc32(text.encode()) % 100] for text in texts])

    monkeypatch.setattr("ipnet_hoi.open.asking.text_tower", lambda *_: sentences)
    monkeypatch.setattr("ipnet_hoi.open.features.look_at_people", lambda tower, image, boxes, _: unseen(len(boxes)))
    monkeypatch.setattr("ipnet_hoi.open.family.patch_encoder", lambda tower: patches)
    monkeypatch.setattr("ipnet_hoi.open.new_objects.teach_box_head", partial(teach_box_head, steps=2))
    for module in ["features", "family"]:
        monkeypatch.setattr(f"ipnet_hoi.open.{module}.image_tower", lambda *_: None)
    return start


def test_triplets_with_new_objects_teach_the_box_head(small_start, tmp_path):
    start = small_start
    scenes = make_scenes(8)
    people = [replace(sample, detected=sample.detections[sample.detections.is_person]) for sample in scenes.samples]
    run = train(Labels(scenes.vocabulary, people), tmp_path, init=start, epochs=1, **QUIET)
    assert len(run.report.labels) == 1 and (tmp_path / "mistakes.png").exists()
    saved = load_model(tmp_path)
    assert any(re.fullmatch(r"\w+ing a (ball|crate)", phrase.text) for phrase in saved.config.phrases)
    before, after = (torch.nn.utils.parameters_to_vector(each.network.box_head.parameters()) for each in (start, saved))
    assert not torch.equal(before, after)
