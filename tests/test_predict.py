"Predicting as users do it. The model is a shipped one; the detector is a fake, or boxes from a file."

import csv
import functools
import http.server
import json
import os
import shutil
import threading
from fractions import Fraction

import av
import numpy as np
import pytest
import torch
from PIL import Image

from ipnet_hoi import Detections, InputError, Predictor, load_model, predictor, read_predictions
from ipnet_hoi.core.images import image_size, open_image
from ipnet_hoi.examples import toy_detector
from ipnet_hoi.model.saved import model_folder, save_model
from ipnet_hoi.perception.candidates import Detector
from ipnet_hoi.predictor import detecting
from ipnet_hoi.predictor.rescoring import ImageTextRescoring
from ipnet_hoi.predictor.video import read_frames

RIDER = [[130, 20, 200, 190], [60, 90, 290, 290]]
SIZE = (440, 300)


class DarkThings(Detector):
    "Takes what is black for a person, and what is grey for a horse."

    name, classes, settings = "dark things", ("person", "horse"), ()

    def prepare(self, image):
        return torch.from_numpy(np.array(image.convert("L").resize(SIZE, reducing_gap=2)))

    def run(self, pixels):
        boxes = []
        for mask in [pixels.numpy() < 40, abs(pixels.numpy() - 128.0) < 20]:
            xs, ys = (np.flatnonzero(mask.sum(axis=axis) > 20) for axis in (0, 1))
            boxes.append(np.round([xs[0], ys[0], xs[-1], ys[-1]], -1) if len(xs) and len(ys) else [0] * 4)
        return {"boxes": np.array(boxes) / np.tile(SIZE, 2), "ids": np.arange(2), "scores": np.full(2, 0.99)}


@pytest.fixture(autouse=True)
def fake_detector(monkeypatch):
    monkeypatch.setattr(predictor, "DEFAULT_MODEL", "vspgmn-vcoco")  # which is content with grey boxes
    real = detecting.load_detector
    monkeypatch.setattr(
        detecting, "load_detector", lambda name, *rest: real(name, *rest) if os.path.isdir(name) else DarkThings()
    )


def photograph():
    image = Image.new("RGB", SIZE, "white")
    image.paste((128, 128, 128), RIDER[1])
    image.paste("black", RIDER[0])
    return image


def lines(folder):
    return [json.loads(line) for line in (folder / "predictions.jsonl").read_text(encoding="utf-8").splitlines()]


def turned(path):
    exif = Image.Exif()
    exif[0x0112] = 6
    photograph().rotate(90, expand=True).save(path, exif=exif)


def transparent(path):
    pixels = np.array(photograph().convert("RGBA"))
    pixels[pixels[..., 0] == 255] = 0  # black, but see-through
    Image.fromarray(pixels).save(path)


SAVED_AS = {
    "turned.jpg": turned,
    "turned.png": turned,
    "turned.tif": turned,
    "turned.webp": turned,
    "alpha.png": transparent,
    "cmyk.jpg": lambda path: photograph().convert("CMYK").save(path),
    "palette.png": lambda path: photograph().quantize().save(path),
    "grey.JPG": lambda path: photograph().convert("L").save(path),
    "deep.png": lambda path: Image.fromarray(np.array(photograph().convert("L"), dtype=np.uint16) * 257).save(path),
    "фото 写真 [1].webp": lambda path: photograph().save(path),
    "really a png.jpeg": lambda path: photograph().save(path, "PNG"),
}


@pytest.mark.parametrize("name", SAVED_AS)
def test_photographs_as_people_save_them(tmp_path, name):
    SAVED_AS[name](tmp_path / name)
    clean, found = Predictor.load()([photograph(), tmp_path / name])
    assert "ride horse" in clean.phrases and found.phrases == clean.phrases
    assert found.scores == pytest.approx(clean.scores, abs=0.01) and image_size(tmp_path / name) == SIZE


def test_fifty_megapixels_work_and_far_more_are_refused(tmp_path):
    photograph().convert("L").resize((8800, 6000), Image.Resampling.NEAREST).save(tmp_path / "big.jpg")
    found = Predictor.load()(tmp_path / "big.jpg")
    assert found.filter(verb="ride").human_boxes == pytest.approx(20 * np.array(RIDER[:1]))
    (tmp_path / "vast.ppm").write_bytes(b"P6 13000 13000 255 ")
    with pytest.raises(InputError, match="past the limit"):
        open_image(tmp_path / "vast.ppm")


def test_a_folder_with_everything_in_it(cli, tmp_path):
    for name in ["one/a.jpg", "one/a.png", "two/a.jpg", "one/sub/=b.jpg"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        photograph().save(tmp_path / name)
    (tmp_path / "one/notes.txt").write_text("not an image")
    (tmp_path / "one/broken.jpg").write_bytes((tmp_path / "one/a.jpg").read_bytes()[:900])
    Image.new("RGB", (30, 20), "white").save(tmp_path / "two/empty.jpg")
    outcome = cli("predict", "one", "two", "one/sub/*.jpg", "--out", "out", "--csv", status=1)
    assert "broken.jpg" in outcome.err and "ride horse" in outcome.out
    assert {line["image"] for line in lines(tmp_path / "out")} == {"one/a.jpg", "two/a.jpg", "a.png", "sub/=b.jpg"}
    pictures = {path.relative_to(tmp_path / "out").as_posix() for path in (tmp_path / "out").rglob("*.jpg")}
    assert pictures == {"one/a.jpg", "two/a.jpg", "a.png.jpg", "sub/=b.jpg", "empty.jpg"}
    table = list(csv.DictReader((tmp_path / "out/predictions.csv").open(encoding="utf-8-sig")))
    assert [float(row["score"]) for row in table] == [line["score"] for line in lines(tmp_path / "out")]


def test_nothing_is_replaced_unasked(cli, tmp_path):
    photograph().save(tmp_path / "a.jpg")
    before = (tmp_path / "a.jpg").read_bytes()
    assert "is an input" in cli("predict", "a.jpg", "--out", ".", "--overwrite", status=1).err
    for _ in range(2):
        cli("predict", "a.jpg")
    assert sorted(os.listdir("runs")) == ["predict", "predict2"]
    assert "--overwrite" in cli("predict", "a.jpg", "--out", "runs/predict", status=1).err
    cli("predict", "a.jpg", "--out", "runs/predict", "--overwrite")
    with pytest.raises(InputError, match="exists already"):
        Predictor.load()("a.jpg").save("a.jpg", overwrite=True)
    assert (tmp_path / "a.jpg").read_bytes() == before


def test_earlier_pictures_are_not_taken_for_photographs(cli, tmp_path):
    photograph().save(tmp_path / "a.jpg")
    for _ in range(2):
        cli("predict", ".")
    assert {line["image"] for line in lines(tmp_path / "runs/predict2")} == {"a.jpg"}


def test_a_few_triplets_by_default_and_the_long_tail_for_scoring():
    few, many = (Predictor.load()(photograph(), threshold=threshold) for threshold in (None, 0))
    assert 1 <= len(few) <= 4 and len(many) > 10 and len(set(few.phrases)) == len(few)


def test_a_lone_person_has_actions_without_an_object():
    found = Predictor.load()(photograph(), Detections.of([[150, 30, 230, 280]], ["person"]))
    assert len(found) and not found.has_object.any() and found.to_records()[0]["object_box"] is None


def test_the_hico_model_hides_no_interaction_by_default():
    far = Detections.of([[10, 100, 30, 160], [300, 200, 430, 290]], ["person", "cow"])
    few, many = (Predictor.load("vspgmn-hico")(photograph(), far, threshold) for threshold in (None, 0))
    assert "no_interaction" in many.verbs and "no_interaction" not in few.verbs
    assert "ride horse" in Predictor.load("vspgmn-hico")(photograph()).phrases


def test_own_boxes_in_any_numbering(cli, tmp_path):
    photograph().save(tmp_path / "000000000007.jpg")

    def predict(classes, *options, status=0):
        boxes = [[x, y, right - x, bottom - y] for x, y, right, bottom in RIDER]
        results = [
            {"image_id": 7, "category_id": n, "bbox": box, "score": 0.95} for n, box in zip(classes, boxes, strict=True)
        ]
        (tmp_path / "boxes.json").write_text(json.dumps(results))
        command = ["predict", "000000000007.jpg", "--model", "vspgmn-vcoco", "--detections", "boxes.json"]
        outcome = cli(*command, *options, "--out", "out", "--overwrite", status=status)
        return outcome.err if status else lines(tmp_path / "out")

    named = predict(["Person", "horse"])
    assert named
    assert predict([1, 19], "--vocabulary", "coco91") == named
    assert predict([0, 17], "--vocabulary", "coco80") == named
    assert predict(["worker", "horse"], "--person", "worker") == named
    assert "--vocabulary" in predict([1, 19], status=1)


def test_a_url(cli, tmp_path):
    photograph().save(tmp_path / "my photo.jpg")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        outcome = cli("predict", f"{address}/my photo.jpg?size=large", f"{address}/gone.jpg", "--out", "out", status=1)
        server.shutdown()
    assert "404" in outcome.err and lines(tmp_path / "out")[0]["image"] == "my photo.jpg"


@pytest.mark.parametrize("rotation", [0, -90])
def test_a_video_keeps_its_length_and_rate(cli, tmp_path, rotation):
    stored, rate = photograph().rotate(-rotation, expand=True), Fraction(30000, 1001)
    with av.open(tmp_path / "ride.MOV", "w", format="mov") as container:
        stream = container.add_stream("libx264", rate, width=stored.width, height=stored.height)
        stream.set_display_rotation(rotation)
        for image in [stored] * 6 + [Image.new("RGB", stored.size, "white")]:
            container.mux(stream.encode(av.VideoFrame.from_image(image)))
        container.mux(stream.encode())
    cli("predict", "ride.MOV", "--every", 0, "--out", "out")
    given, drawn = (list(read_frames(tmp_path / name)) for name in ["ride.MOV", "out/ride.MOV.mp4"])
    assert [moment for moment, _ in drawn] == [moment for moment, _ in given] and drawn[0][0].rate == rate
    assert drawn[0][1].size == SIZE and len(drawn) == 7
    assert [line["frame"] for line in lines(tmp_path / "out") if line["verb"] == "ride"] == list(range(6))
    assert len(read_predictions(tmp_path / "out").images) == 6


def test_what_is_no_video_is_named(cli, tmp_path):
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile other.mp4\n")
    errors = cli("predict", "list.mp4", "camera:99", status=1).err
    assert "list.mp4: cannot read the video" in errors and "camera:99: cannot read the video" in errors


def test_a_models_folder_travels_with_its_detector(cli, tmp_path):
    photograph().save(tmp_path / "a.jpg")
    toy_detector(tmp_path / "elsewhere")
    model = load_model()
    model.detector = type(model.detector)(str(tmp_path / "elsewhere"), selection=type(model.detector.selection)(0, 0))
    save_model(model, "mine")
    shutil.rmtree("elsewhere")
    shutil.move("mine", "moved")
    assert len(Predictor.load("moved")("a.jpg").detections) > 0


@pytest.mark.parametrize("name", ["vspgmn-vcoco", "vspgmn-hico", "ipnet-vcoco"])
def test_shipped_models_are_small_and_load(name):
    assert sum(path.stat().st_size for path in model_folder(name).iterdir()) <= 10_000_000
    assert load_model(name).counts.sum() > 5000


def test_a_class_that_the_model_has_never_seen(monkeypatch):
    known = load_model("vspgmn-hico")
    horse = known.network.words[known.vocabulary.object_ids(["horse"])]
    monkeypatch.setattr("ipnet_hoi.vspgmn.family.word_vectors", lambda names, *_: horse.expand(len(names), -1))
    for name in ["vspgmn-vcoco", "vspgmn-hico"]:
        assert "ride Pony" in Predictor.load(name)(photograph(), Detections.of(RIDER, ["person", "Pony"])).phrases


def test_image_text_rescoring(monkeypatch):
    def encode_texts(texts):
        return torch.tensor([[-0.1 * ("riding" in text)] for text in texts])

    stand_in = ImageTextRescoring(lambda image, box: torch.ones(1), encode_texts)
    monkeypatch.setattr(ImageTextRescoring, "load", lambda placement: stand_in)
    blind, seeing = (Predictor.load("vspgmn-hico", eyes=eyes)(photograph(), threshold=0) for eyes in (False, True))
    assert seeing.filter(verb="ride").scores[0] < blind.filter(verb="ride").scores[0]


def test_a_model_labels_photographs_and_another_learns_from_them(cli, tmp_path):
    (tmp_path / "images").mkdir()
    for number in range(4):
        photograph().save(tmp_path / f"images/{number}.png")
    cli("label", "images", "--out", "soft.json")
    assert "model-labelled by vspgmn-vcoco" in cli("inspect", "soft.json").out
    cli("train", "soft.json", "--recipe", "tiny", "--epochs", 1, "--out", "student")
    assert "model-labelled" in load_model("student").trained_on


@pytest.mark.parametrize("rows", [[], [0], [1]], ids=["nothing", "only a person", "only a horse"])
def test_a_detector_that_finds_no_pair(cli, tmp_path, rows):
    image = Image.new("RGB", SIZE, "white")
    for row in rows:
        image.paste(["black", (128, 128, 128)][row], RIDER[row])
    image.save(tmp_path / "a.png")
    cli("predict", "a.png", "--out", "out")
    found = lines(tmp_path / "out")
    assert bool(found) == (rows == [0]) and all(line["object"] is None for line in found)
    assert (tmp_path / "out/a.png.jpg").exists()
