"Hypothesis strategies. Coordinates are quarter pixels, which every format and float32 hold exactly."

import numpy as np
from hypothesis import strategies as st

from ipnet_hoi.core.records import Detections, Labels, Sample, link
from ipnet_hoi.core.vocabulary import load_vocabulary
from ipnet_hoi.data.predictions import Predictions

SIZE = (120, 120)
seeds = st.integers(0, 2**32)


@st.composite
def boxes(draw, step=0.25, span=200):
    x, y, width, height = (draw(st.integers(low, span)) * step for low in (0, 0, 8, 8))
    return (x, y, x + width, y + height)


@st.composite
def samples(draw, vocabulary, name):
    "One or two people with some objects, each person having at most one object for an action."
    pairs = vocabulary.classes or [(a, o) for a in range(len(vocabulary.actions)) for o in (1, 17, 38)]
    classes = draw(st.lists(st.sampled_from(pairs), max_size=4, unique_by=lambda pair: pair[0]))
    people = draw(st.integers(1, 2))
    names = ["person"] * people
    links = []
    for action, thing in classes:
        hidden = not vocabulary.takes_object[action] or (vocabulary.has_roles and draw(st.booleans()))
        links.append((draw(st.integers(0, people - 1)), action, -1 if hidden else len(names)))
        names += [] if hidden else [vocabulary.objects[thing]]
    corners = draw(st.lists(boxes(), min_size=len(names), max_size=len(names), unique=True))
    return Sample(name, SIZE, Detections.of(corners, names), np.array(links, dtype=np.int64).reshape(-1, 3))


@st.composite
def labels(draw, dataset):
    pattern = "HICO_test2015_{:08d}.jpg" if dataset == "hico" else "COCO_val2014_{:012d}.jpg"
    vocabulary = load_vocabulary(dataset)
    count = draw(st.integers(1, 3))
    return Labels(vocabulary, [draw(samples(vocabulary, pattern.format(n + 1))) for n in range(count)])


@st.composite
def predictions(draw, dataset):
    truth = draw(labels(dataset))
    found = {}
    for sample in truth.samples:
        scores = [draw(st.integers(0, 64)) / 64 for _ in sample.links]
        found[sample.name] = link(truth.vocabulary, sample.detections, sample.links, scores)
    return truth, Predictions.of(found)


def triplets(name, found, classes=True):
    "`found` as something that can be compared, whatever the order of its rows and of its vocabulary."
    columns = found.human_boxes.tolist(), found.verbs, found.roles, found.objects, found.object_boxes.tolist()
    rows = zip(*columns, found.scores.tolist(), strict=True)
    return sorted(str((name, h, verb, role, classes and thing, o, score)) for h, verb, role, thing, o, score in rows)
