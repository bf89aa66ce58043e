from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from strategies import seeds

from bench import literal
from bench.inputs import crowd
from ipnet_hoi.core.letterbox import Letterbox
from ipnet_hoi.core.records import link
from ipnet_hoi.core.vocabulary import load_vocabulary
from ipnet_hoi.ipnet.decoding import decode
from ipnet_hoi.ipnet.grouping import GROUPINGS, group
from ipnet_hoi.ipnet.points import Points, interaction_points

PLAIN = replace(load_vocabulary("hico"), classes=(), rare=())  # every verb goes with every object
counts = st.integers(0, 5)


def scene(seed, people, things, count):
    "Boxes with scores, and points that lie near some of their pairs."
    rng = np.random.default_rng(seed)
    found = crowd(rng, people, things)
    found = replace(found, scores=rng.random(len(found)))
    anchors = found if len(found) else crowd(rng, 1, 1)
    links = rng.integers([len(anchors), 3, len(anchors)], size=(count, 3))
    exact = interaction_points(link(PLAIN, anchors, links))
    positions, vectors = (abs(xy + rng.normal(0, 25, (count, 2))) for xy in (exact.positions, exact.vectors))
    return found, Points(positions, vectors, exact.action_ids, rng.random(count) ** 2)


@given(seeds, counts, counts, st.integers(0, 30))
@example(0, 0, 0, 0)
@example(0, 0, 3, 5)
@example(0, 3, 0, 5)
@example(0, 3, 3, 0)
def test_vectorised_grouping_is_algorithm_1(seed, people, things, count):
    found, points = scene(seed, people, things, count)
    rows = np.column_stack([points.positions, points.vectors, points.action_ids, points.scores])
    wanted = literal.algorithm_1(rows, found.boxes, found.scores, found.is_person)
    wanted = link(PLAIN, found, list(wanted), list(wanted.values())).best_first()
    got = group(points, found, (640, 480), PLAIN, GROUPINGS["paper"])

    def by_key(x):
        keys = np.column_stack([x.human_boxes, x.action_ids, x.object_boxes])
        return dict(zip(map(tuple, keys), x.scores, strict=True))

    assert len(got) == len(wanted) and by_key(got) == pytest.approx(by_key(wanted))


@given(seeds, counts, counts, st.sampled_from([0.25, 8]))
def test_the_best_fit_does_not_depend_on_the_image_size(seed, people, things, scale):
    found, points = scene(seed, people, things, 10)
    larger = replace(points, positions=points.positions * scale, vectors=points.vectors * scale)
    scaled = group(larger, replace(found, boxes=found.boxes * scale), (640 * scale, 480 * scale), PLAIN)
    assert scaled.scores == pytest.approx(group(points, found, (640, 480), PLAIN).scores)


@given(seeds, st.sampled_from([1, 7, 40]))
def test_decoding_equals_top_k_per_class(seed, actions):
    generator = torch.Generator().manual_seed(seed)
    heat, vectors = (torch.rand(channels, 32, 32, generator=generator) for channels in (actions, 2))
    (points,) = decode(heat[None], vectors[None], [Letterbox((128, 128), 128)], top_k=20)
    got = np.column_stack([points.positions, points.vectors, points.action_ids, points.scores])
    assert np.unique(got, axis=0) == pytest.approx(np.unique(literal.decode_per_class(heat, vectors, 20), axis=0))
