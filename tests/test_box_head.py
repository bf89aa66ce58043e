"The head that boxes named objects: its geometry, its loss, and that it learns."

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from strategies import boxes

from ipnet_hoi.core.boxes import as_boxes, iou
from ipnet_hoi.open.box_head import BoxHead, BoxMaps
from ipnet_hoi.open.box_training import box_example, box_head_loss, teach_box_head, train_box_head
from ipnet_hoi.open.locating import Located, close_ups, locate_objects, look_closer
from ipnet_hoi.open.patches import colour_patches, colour_vectors, from_window, to_window
from ipnet_hoi.open.worn import body_parts
from ipnet_hoi.perception.poses import standing_pose

COLOURS = {
    "red": (220, 30, 30),
    "blue": (30, 30, 220),
    "green": (30, 220, 30),
    "grey": (128, 128, 128),
    "white": (255, 255, 255),
    "cyan": (30, 220, 220),
    "purple": (150, 30, 220),
    "yellow": (220, 220, 30),
    "black": (20, 20, 20),
}
VECTORS = {name: colour_vectors(colour).numpy() for name, colour in COLOURS.items()}
WINDOW = np.array([0.0, 0, 140, 140])
quick = settings(derandomize=True, max_examples=50, deadline=None)


def picture(**painted):
    image = Image.new("RGB", (140, 140), COLOURS["grey"])
    for name, box in painted.items():
        image.paste(COLOURS[name], tuple(box))
    return image


def squares(names, margin=0):
    "For each of `names`, an example whose true box is a square of that colour and `margin` around it."
    rng = np.random.default_rng(0)
    examples = []
    for name in names:
        corner = rng.integers(20, 90, 2)
        box = np.concatenate([corner, corner + rng.integers(15, 35, 2)])
        things = {name: box[None] + np.array([-1, -1, 1, 1]) * margin, "white": as_boxes([])}
        examples.append(box_example(colour_patches(picture(**{name: box}), WINDOW[None]), WINDOW, WINDOW, things))
    return examples


def ask(head, image, name):
    return locate_objects(head, colour_patches(image, WINDOW[None]), WINDOW[None], WINDOW[None], VECTORS[name][None])


@pytest.fixture(scope="module")
def head():
    return train_box_head(
        squares([name for name in COLOURS if name not in ("blue", "grey", "white")] * 8), VECTORS, ["grey"], steps=50
    )


@quick
@given(boxes(), boxes())
def test_window_coordinates_round_trip(box, window):
    box, window = np.array(box), np.array(window)
    assert from_window(to_window(box, window), window) == pytest.approx(box)


@quick
@given(boxes())
def test_a_close_up_holds_its_box_and_stays_in_the_image(box):
    (window,) = close_ups(np.array([box]), np.array([[0, 0, 100, 100]]), (100, 100))
    assert (0 <= window[:2]).all() and (window[:2] <= box[:2]).all()
    assert (box[2:] <= window[2:]).all() and (window[2:] <= 100).all()


@quick
@given(st.lists(st.booleans(), min_size=17, max_size=17))
def test_body_parts_ignore_unknown_joints_and_follow_the_person(known):
    person = np.array([10.0, 20, 80, 210])
    pose = standing_pose(person)
    pose[:, 2] = known
    moved = pose * [2, 2, 1] + [7, 7, 0]
    moved[~np.array(known), :2] = -999
    parts = body_parts(pose, person)
    moved_parts = body_parts(moved, 2 * person + 7)
    assert parts.keys() == moved_parts.keys()
    for name in parts:
        assert moved_parts[name] == pytest.approx(2 * parts[name] + 7)


def test_the_loss_vanishes_only_for_the_right_answer():
    truth = torch.full((2, 3, 4), torch.nan)  # the second question is about something absent
    truth[0, 0] = torch.tensor([0.5, 0.1, 0.8, 0.4])
    heat = torch.full((2, 14, 14), -20.0)
    heat[0, 3, 9] = 20
    quality = torch.tensor([12.0, -12])[:, None, None].expand(2, 14, 14)
    right = BoxMaps(heat, quality, truth[0, 0].expand(2, 14, 14, 4))
    assert box_head_loss(right, truth) < 0.01
    for wrong in [{"heat": heat.mT}, {"quality": -quality}, {"boxes": right.boxes + 0.05}]:
        assert box_head_loss(right._replace(**wrong), truth) > 0.5


def test_an_object_is_found_by_a_name_that_training_lacked(head):
    image = picture(blue=[80, 60, 110, 85])
    assert iou(ask(head, image, "blue").boxes[0], np.array([80.0, 60, 110, 85])) > 0.5


def test_teaching_changes_a_copy(head):
    image = picture(red=[50, 50, 75, 75])
    wanted = np.array([35.0, 35, 90, 90])
    taught = teach_box_head(head, squares(["red"] * 5, margin=15), VECTORS, steps=15, learning_rate=1e-3)
    assert iou(ask(head, image, "red").boxes[0], wanted) < 0.5 < iou(ask(taught, image, "red").boxes[0], wanted)


def test_only_the_likeliest_small_boxes_get_a_close_up(head):
    seen = []

    def encode(image, windows):
        seen.append(windows)
        return colour_patches(image, windows)

    guesses = as_boxes([[10, 10, 20, 20], [64, 64, 76, 76], [0, 0, 90, 90], [100, 100, 110, 110]])
    first = Located(guesses, np.array([0.3, 0.5, 0.9, 0.001]))
    windows = np.tile(WINDOW, (4, 1))
    texts = np.tile(VECTORS["red"], (4, 1))
    second = look_closer(head, encode, picture(red=[60, 60, 70, 70]), first, windows, windows, texts, most=1)
    assert [len(windows) for windows in seen] == [1]
    assert iou(second.boxes[1], np.array([60.0, 60, 70, 70])) > 0.5
    assert np.array_equal(second.boxes[[0, 2, 3]], guesses[[0, 2, 3]])
    assert first.boxes[1].tolist() == [64, 64, 76, 76]


def test_a_blank_window_and_no_question_have_answers():
    untrained = BoxHead(token_width=4).eval()
    located = ask(untrained, picture(), "red")
    assert np.isfinite(located.boxes).all() and 0 <= located.confidences[0] <= 1
    patches = colour_patches(picture(), WINDOW[None])[:0]
    assert locate_objects(untrained, patches, as_boxes([]), as_boxes([]), np.zeros((0, 4))).boxes.shape == (0, 4)
