"Videos of coloured blocks who take up cups, and a predictor that reads them from the pixels without a network."

from collections import Counter
from fractions import Fraction
from functools import cache
from types import SimpleNamespace

import numpy as np
from PIL import Image

from ipnet_hoi import Detections, Predictor
from ipnet_hoi.core.records import link

SIZE = (192, 108)
RATE = 10
RED, BLUE, GREEN, CUP = (230, 20, 20), (20, 20, 230), (20, 200, 20), (250, 250, 0)


@cache
def backdrop(seed=0):
    patches = np.random.default_rng(seed).integers(70, 190, (12, 20), dtype=np.uint8)
    return Image.fromarray(patches).resize(SIZE, Image.Resampling.BICUBIC).convert("RGB")


def box_at(x):
    return (round(x), 30, round(x) + 24, 100)


def staged(people, holding=(), seed=0):
    "A frame with each shirt of `people` at its x. Those in `holding` have a cup."
    image = backdrop(seed).copy()
    for shirt, x in people.items():
        image.paste(shirt, box_at(x))
        if shirt in holding:
            image.paste(CUP, (round(x) + 8, 36, round(x) + 16, 44))
    return image


def story(number):
    "Red walks and has a cup from 1.2 to 4 s. Blue stands, and has one from 4.8 s on. At 6.8 s only red has one."
    time = Fraction(number, RATE)
    holding = [RED] * (12 <= number < 40 or number == 68) + [BLUE] * (number >= 48 and number != 68)
    return staged({RED: 10 + 4 * time, BLUE: 160}, holding)


STORY = [story(number) for number in range(90)]
STORY_EVENTS = [(1, "hold", "cup", 1.2, 4.0), (2, "hold", "cup", 4.8, 9.0)]


def spans(events):
    return [(event.track, event.verb, event.object, event.start, event.end) for event in events]


def _box_of(pixels, colour):
    rows, columns = np.nonzero((np.abs(pixels - colour) < 50).all(axis=2))
    return [[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]] if len(rows) > 9 else []


def find_blocks(image):
    pixels = np.asarray(image, dtype=np.int16)
    people = [box for shirt in (RED, BLUE, GREEN) for box in _box_of(pixels, shirt)]
    cups = [
        np.add(box, [left, 0, left, 0]) for left, _, right, _ in people for box in _box_of(pixels[:, left:right], CUP)
    ]
    return Detections.of(np.reshape(people + cups, (-1, 4)), ["person"] * len(people) + ["cup"] * len(cups))


@cache
def _graph_predictor():
    return Predictor.load("vspgmn-vcoco")


def stage_predictor():
    "A predictor for these videos. Its `work` counts the frames that it detects in and the people that it scores."
    work = Counter()
    vocabulary = _graph_predictor().model.vocabulary
    (hold,) = vocabulary.action_ids(["hold_obj"])

    def detect(image):
        work["frames"] += 1
        return find_blocks(image)

    def triplets(sample):
        boxes = sample.given
        people = np.flatnonzero(boxes.is_person)
        cups = np.flatnonzero(~boxes.is_person)
        work["people"] += len(people)
        lefts = boxes.boxes[:, 0]
        links = [[person, hold, cup] for person in people for cup in cups if 0 <= lefts[cup] - lefts[person] < 24]
        return link(vocabulary, boxes, links, 0.9)

    predictor = _graph_predictor().with_steps(detect=detect, features=lambda sample: sample, triplets=triplets)
    predictor.work = work
    return predictor


def in_commands(predictor, monkeypatch):
    monkeypatch.setattr("ipnet_hoi.commands.analysis.Predictor", SimpleNamespace(load=lambda *_, **__: predictor))
    return predictor
