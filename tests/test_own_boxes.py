"Boxes that a caller brings in Python: as a list, from a function, and as supervision's."

from dataclasses import replace

import numpy as np
import pytest
import supervision as sv
from PIL import Image

from ipnet_hoi import Detections, InputError, Predictor, from_supervision
from ipnet_hoi.core.records import append_boxes, link
from ipnet_hoi.predictor.supervision import to_supervision

BLANK = Image.new("RGB", (440, 300), "grey")
CORNERS = np.array([[130.0, 20, 200, 190], [60, 90, 290, 290]])
RIDER = Detections.of(CORNERS, ["person", "horse"])
NOBODY = Detections.of([], [])


@pytest.fixture(scope="module")
def predictor():
    return Predictor.load("vspgmn-vcoco")


@pytest.fixture
def video(tmp_path):
    "Four frames, each brighter than the last."
    import av

    with av.open(tmp_path / "clip.mp4", "w") as container:
        stream = container.add_stream("mpeg4", rate=4, width=440, height=300)
        for level in [0, 60, 120, 180]:
            container.mux(stream.encode(av.VideoFrame.from_image(Image.new("RGB", BLANK.size, (level,) * 3))))
        container.mux(stream.encode())
    return tmp_path / "clip.mp4"


def only_ids(class_id=(0, 17), **more):
    return sv.Detections(CORNERS, class_id=np.array(class_id), **more)


def test_a_list_has_an_entry_for_each_image(predictor, tmp_path):
    for name in ["b.png", "a.png"]:
        BLANK.save(tmp_path / name)
    results = predictor([tmp_path / "b.png", BLANK, tmp_path / "a.png"], [NOBODY, only_ids(), RIDER], classes="coco80")
    assert ["ride horse" in found.phrases for found in results] == [False, True, True]
    in_folder = predictor(tmp_path, (RIDER, sv.Detections.empty()))
    assert [(found.name, bool(len(found))) for found in in_folder] == [("a.png", True), ("b.png", False)]


def test_a_broken_image_does_not_shift_the_others_boxes(predictor):
    results = predictor.stream([b"not an image", BLANK], [NOBODY, RIDER])
    assert "ride horse" in next(results).phrases
    with pytest.raises(InputError):
        next(results)


@pytest.mark.parametrize(
    ("boxes", "classes", "message"),
    [
        ([RIDER], None, "a list of 1 detections was given for 2 images"),
        ([RIDER, None], None, "got NoneType"),
        ([RIDER, CORNERS], None, "Detections.of"),
        (lambda image: None, None, "got NoneType"),
        ([RIDER, only_ids()], None, "give `classes`"),
        ([RIDER, only_ids()], ["person", "horse"], "no name for the class id 17"),
        ([RIDER, only_ids([0, -1])], ["person", "horse"], "no name for the class id -1"),
        ([RIDER, sv.Detections(CORNERS)], ["person"], "have no classes"),
        ("boxes.json", ["person"], "with `vocabulary`"),
    ],
)
def test_boxes_that_cannot_be_right_are_refused(predictor, boxes, classes, message):
    with pytest.raises(InputError, match=message):
        predictor([BLANK, BLANK], boxes, classes=classes)


def test_a_function_is_called_on_each_frame_in_order(predictor, video):
    seen = []

    def detect(image):
        seen.append(image.getpixel((0, 0))[0])
        return only_ids()

    results = list(predictor.stream(video, detect, classes={0: "person", 17: "horse"}, every=0))
    assert seen == pytest.approx([0, 60, 120, 180], abs=5)
    assert len(results) == 4
    assert all("ride horse" in found.phrases for found in results)
    with pytest.raises(InputError, match="give a function of a frame"):
        list(predictor.stream(video, [RIDER]))


def test_classes_also_serve_a_replaced_detector(predictor):
    found = predictor.with_steps(detect=lambda image: only_ids([1, 19]))(BLANK, classes="coco91")
    assert "ride horse" in found.phrases


def test_what_supervision_gave_comes_back(predictor):
    data = {"zone": ["gate", "yard"], "embedding": np.eye(2, 3)}
    given = only_ids(confidence=np.array([0.9, 0.7]), tracker_id=np.array([41, 5]), data=data)
    back = predictor(BLANK, given[[1, 0]], classes="coco80").to_supervision()
    assert back.tracker_id.tolist() == [41, 5]
    assert back.confidence.tolist() == [0.9, 0.7]
    assert back.class_id.tolist() == [0, 17]
    assert list(back.data["zone"]) == ["gate", "yard"]
    assert np.array_equal(back.data["embedding"], np.eye(2, 3))
    assert "ride horse" in back.data["interactions"][0]
    assert len(predictor(BLANK, given[[1]], classes="coco80").to_supervision()) == 0


def test_a_box_that_the_model_adds_has_no_track(predictor):
    given = from_supervision(only_ids(confidence=np.array([0.9, 0.7]), tracker_id=np.array([41, 5])), "coco80")
    boxes = append_boxes(given, replace(RIDER[1], labels=np.array(["cup"], dtype=object)))
    back = to_supervision(link(predictor.model.vocabulary, boxes, [[0, 0, 2]], [0.6]))
    assert back.tracker_id.tolist() == [41, -1]
    assert back.confidence.tolist() == [0.9, 0.6]
