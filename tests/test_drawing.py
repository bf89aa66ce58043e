"Captions stay legible, inside the picture, and off faces and each other."

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image
from strategies import boxes

from ipnet_hoi.core.boxes import as_boxes, iou
from ipnet_hoi.core.records import Detections, link
from ipnet_hoi.core.vocabulary import Action, Vocabulary
from ipnet_hoi.drawing.layout import face_boxes, place_caption
from ipnet_hoi.drawing.triplets import draw_caption, render, show_image, show_interactions

PHRASES = ["play", "wait in a very long queue for tickets to the evening show " * 9, r"$\frac$ 50%", "ギターを弾く" * 9]
VOCABULARY = Vocabulary(("person", "bass_guitar"), tuple(map(Action, PHRASES)))
GREY = (128, 128, 128)

pytestmark = pytest.mark.filterwarnings("ignore:Glyph")  # the machine may have no Japanese font


def new_axes():
    figure = Figure(figsize=(6, 4.5))
    FigureCanvasAgg(figure)
    return figure.add_axes((0, 0, 1, 1))


def drawn_places(ax):
    "The captions' backgrounds as Matplotlib drew them, in box coordinates and less a little for rounding."
    ax.figure.canvas.draw()
    extents = [label.get_bbox_patch().get_window_extent().padded(-0.5) for label in ax.texts]
    return as_boxes([np.sort(ax.transData.inverted().transform(e.get_points()), axis=0).ravel() for e in extents])


@settings(derandomize=True, max_examples=60, deadline=None)
@given(boxes(), st.lists(boxes(), max_size=6), st.integers(5, 90), st.integers(5, 40))
def test_a_free_place_is_found_whenever_there_is_one(box, taken, width, height):
    size = np.array([width, height], dtype=float)
    place, is_free = place_caption(size, np.array(box), np.array([0.0, 0, 100, 60]), taken)
    corners = np.mgrid[: 101 - width, : 61 - height].reshape(2, -1).T
    every_place = np.hstack([corners, corners + size])
    if (iou(every_place[:, None], as_boxes(taken)) == 0).all(axis=1).any():
        assert is_free
    assert is_free == (iou(place, as_boxes(taken)) == 0).all()
    assert (place >= 0).all() and (place[2:] <= [100, 60]).all()


@pytest.mark.parametrize("count", [1, 4, 12, 40])
def test_captions_hide_no_face_and_no_caption(count):
    rng = np.random.default_rng(count)
    corners = rng.uniform(0, [340, 170], (count + 1, 2))
    people = Detections.of(np.hstack([corners, corners + [50, 120]]), ["person"] * (count + 1))
    links = [[person, action, -1] for person in range(count) for action in rng.permutation(4)[:2]]
    ax = show_interactions(Image.new("RGB", (400, 300)), link(VOCABULARY, people, links), new_axes())
    places = drawn_places(ax)
    assert len(places) >= min(count, 4)
    assert not iou(places[:, None], face_boxes(people)).any()  # the last person is a bystander
    assert np.count_nonzero(iou(places[:, None], places)) == len(places)
    assert (places >= 0).all() and (places[:, 2:] <= [400, 300]).all()


def test_an_object_is_named_once_beside_its_box():
    detections = Detections.of(
        [[20, 60, 80, 280], [300, 60, 360, 280], [150, 180, 230, 230]], ["person", "person", "bass_guitar"]
    )
    ax = show_interactions(
        Image.new("RGB", (400, 300)), link(VOCABULARY, detections, [[0, 0, 2], [1, 0, 2]]), new_axes()
    )
    assert [label.get_text() for label in ax.texts] == ["play bass guitar 1.00"] * 2 + ["bass guitar"]
    assert drawn_places(ax)[2, [0, 3]] == pytest.approx([150, 180], abs=1)


def test_one_busy_person_does_not_crowd_out_another():
    people = Detections.of([[0, 0, 200, 300], [200, 0, 400, 300]], ["person"] * 2)
    triplets = link(VOCABULARY, people, [[0, 0, -1]] * 40 + [[1, 0, -1]], [0.9] * 40 + [0.5])
    ax = show_interactions(Image.new("RGB", (400, 300)), triplets, new_axes())
    first, second = (label.get_text() for label in ax.texts)
    assert first.endswith(f"(+{29 - len(first.splitlines())})")
    assert second == "play 0.50"


@pytest.mark.parametrize("size", [(1, 1), (24, 32), (4000, 3000), (9000, 500), (200, 4000)])
@pytest.mark.parametrize("action", [1, 3])
def test_a_caption_is_legible_on_any_picture(size, action):
    width, height = size
    person = Detections.of([[0.4 * width, 0.5 * height, 0.6 * width, height]], ["person"])
    drawn = render(Image.new("RGB", size, GREY), link(VOCABULARY, person, [[0, action, -1]]))
    assert drawn.width / drawn.height == pytest.approx(width / height, rel=0.01)
    rows_with_ink = (np.asarray(drawn.convert("L")) < 80).any(axis=1)
    assert rows_with_ink.sum() >= 2 * 12  # at least two lines, each 12 pixels high


@pytest.mark.parametrize("size", [None, (2, 2)])
def test_a_picture_without_room_for_text_is_still_drawn(size):
    person = Detections.of([[0, 0, 9000, 1]], ["person"])
    drawn = render(Image.new("RGB", (9000, 1), GREY), link(VOCABULARY, person, [[0, 1, -1]]), size)
    assert drawn.size == (size or (5120, 1))


def test_a_caption_stays_in_a_zoomed_view():
    ax = show_image(Image.new("RGB", (400, 300)), new_axes())
    ax.set(xlim=(200, 300), ylim=(200, 100))
    draw_caption(ax, "ride", np.array([190, 90, 280, 190]), "white", [])
    (place,) = drawn_places(ax)
    assert (place[:2] >= [200, 100]).all() and (place[2:] <= [300, 200]).all()
