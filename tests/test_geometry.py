import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pycocotools import mask
from strategies import boxes, seeds

from bench import literal
from ipnet_hoi.core.boxes import as_boxes, centres, iou, representatives, sides
from ipnet_hoi.core.letterbox import Letterbox
from ipnet_hoi.ipnet.losses import focal_loss
from ipnet_hoi.ipnet.targets import draw_heatmaps
from ipnet_hoi.perception.devices import bucket

some_boxes = st.lists(boxes(), min_size=1, max_size=8).map(as_boxes)
sizes = st.tuples(st.integers(1, 9000), st.integers(1, 9000))


@given(some_boxes, some_boxes)
def test_iou_is_cocos(a, b):
    corner_and_size = [np.hstack([each[:, :2], sides(each)]) for each in (a, b)]
    assert iou(a[:, None], b) == pytest.approx(mask.iou(*corner_and_size, [0] * len(b)))


@given(some_boxes)
def test_inclusive_iou_is_that_of_boxes_one_pixel_larger(a):
    larger = a + [0, 0, 1, 1]
    assert iou(a[:, None], a, inclusive=True) == pytest.approx(iou(larger[:, None], larger))


@given(some_boxes)
def test_representatives_overlap_their_boxes_and_not_each_other(a):
    owners = representatives(a, np.zeros(len(a)))
    kept = a[np.unique(owners)]
    assert (iou(a, a[owners]) > 0.5).all()
    assert (np.triu(iou(kept[:, None], kept), k=1) <= 0.5).all()


@given(some_boxes, sizes)
def test_a_frame_gives_positions_back(a, size):
    frame = Letterbox(size, 512)
    assert frame.points_out(centres(frame.boxes_in(a))) == pytest.approx(centres(a))


@given(sizes)
def test_buckets_are_bounded(size):
    shape = bucket(size, 704)
    assert all(side % 64 == 0 and 64 <= side <= 1152 for side in shape) and min(shape) <= 704


@given(seeds, st.integers(0, 6))
def test_targets_and_loss_equal_the_usual_dense_ones(seed, count):
    rng = np.random.default_rng(seed)
    rows = rng.integers([3, 24, 24, 9, 9], size=(count, 5)).astype(np.float32)
    heat = draw_heatmaps(torch.tensor(rows)[None], 3, 24)
    logits = torch.tensor(rng.normal(-2, 1, (1, 3, 24, 24)))
    assert heat[0].numpy() == pytest.approx(literal.heatmaps(rows, 3, 24), abs=1e-6)
    assert focal_loss(logits, heat).item() == pytest.approx(literal.dense_focal_loss(logits, heat).item(), rel=1e-4)
