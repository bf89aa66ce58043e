"Small images and videos for the tests, and a predictor that needs no network."

import io
import json
import struct
from fractions import Fraction
from types import SimpleNamespace

import av
import numpy as np
from PIL import Image

from ipnet_hoi import Detections
from ipnet_hoi.core.records import link
from ipnet_hoi.data.scenes import SCENE_VOCABULARY
from ipnet_hoi.predictor.results import Found

SIZE = (96, 64)


def picture(number=0):
    "A picture that tells its corners apart, with a bar whose place depends on `number`."
    image = Image.linear_gradient("L").resize(SIZE).convert("RGB")
    image.paste((220, 40, 40), (0, 0, 32, 16))
    image.paste("white", (number * 2 % 88, 32, number * 2 % 88 + 8, 48))
    return image


def distance(image, other):
    "The mean difference of two pictures' pixels, from 0 to 255."
    assert image.size == other.size
    return np.abs(np.asarray(image, dtype=float) - np.asarray(other)).mean()


def encoded(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def write_video(path, images, codec="libx264", kind=None, rate=25, prepare=None, options=None, muxing=None):
    "Write `images`, which may also be PyAV's frames. `prepare` is called with the stream."
    with av.open(str(path), "w", format=kind, options=muxing) as container:
        stream = container.add_stream(codec, rate, options, width=images[0].width, height=images[0].height)
        stream.codec_context.thread_count = 1
        if prepare:
            prepare(stream)
        for number, image in enumerate(images):
            frame = av.VideoFrame.from_image(image) if isinstance(image, Image.Image) else image
            frame.pts = number
            frame.time_base = 1 / Fraction(rate)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def still(pixels, layout, codec):
    "The file of one image that Pillow cannot write, made by FFmpeg."
    encoder = av.CodecContext.create(codec, "w")
    encoder.height, encoder.width = pixels.shape[:2]
    encoder.pix_fmt = layout
    packets = encoder.encode(av.VideoFrame.from_ndarray(pixels, layout)) + encoder.encode()
    return bytes(packets[0])


def heic(image, quarter_turns=0):
    "`image` as a HEIC file that asks to be turned anticlockwise. No permissive library writes one, so we box it here."

    def box(kind, *parts):
        return struct.pack(">I4s", 8 + sum(map(len, parts)), kind) + b"".join(parts)

    movie = io.BytesIO()
    with av.open(movie, "w", format="mp4") as container:
        options = {"x265-params": "log-level=none:pools=none:frame-threads=1:qp=10"}
        stream = container.add_stream("libx265", 1, options, width=image.width, height=image.height)
        container.mux(stream.encode(av.VideoFrame.from_image(image)) + stream.encode())
    movie.seek(0)
    with av.open(movie, "r") as container:
        configuration = container.streams.video[0].codec_context.extradata
        data = bytes(next(container.demux()))

    version = bytes(4)
    start = box(b"ftyp", b"heic", version, b"mif1heic")
    properties = [
        box(b"hvcC", configuration),
        box(b"ispe", version, struct.pack(">II", *image.size)),
        box(b"irot", bytes([quarter_turns])),
    ]
    meta = box(
        b"meta",
        version,
        box(b"hdlr", version, bytes(4), b"pict", bytes(13)),
        box(b"pitm", version, struct.pack(">H", 1)),
        box(b"iloc", version, struct.pack(">BBHHHHII", 0x44, 0, 1, 1, 0, 1, len(start) + 8, len(data))),
        box(b"iinf", version, struct.pack(">H", 1), box(b"infe", b"\2\0\0\0", struct.pack(">HH", 1, 0), b"hvc1\0")),
        box(b"iprp", box(b"ipco", *properties), box(b"ipma", version, struct.pack(">IHB3B", 1, 1, 3, 0x81, 2, 0x83))),
    )
    return start + box(b"mdat", data) + meta


class FakePredictor:
    "Finds triplets that depend on the pixels alone, and none in a black picture."

    threshold = 0.25
    runs_on = "cpu, faked"
    model = SimpleNamespace(vocabulary=SCENE_VOCABULARY)

    def __init__(self, model):
        self.folder = model or "fake"

    @classmethod
    def load(cls, model=None, **_):
        return cls(model)

    def load_detector(self):
        pass

    def report(self, triplets, threshold):
        return triplets[triplets.scores >= threshold]

    def given_boxes(self, image, detections=None):
        pixels = np.asarray(image)
        bar = int(pixels[len(pixels) * 5 // 8].sum(axis=1).argmax())
        return Detections.of([[bar, 2, bar + 20, 60], [30, 30, 50, 50]], ["person", "ball"])

    def long_tail(self, image, boxes, name):
        pixels = np.asarray(image)
        bar = int(boxes.boxes[0, 0])
        links = [[0, action, 1] for action in range(1 + bar % 2)] if pixels.any() else []
        return None, link(SCENE_VOCABULARY, boxes, links, 0.6 + pixels.mean() / 1000)

    def reported(self, sample, triplets, threshold):
        return self.report(triplets, threshold)

    def predict(self, frame, detections=None, threshold=None):
        _, triplets = self.long_tail(frame.image, self.given_boxes(frame.image), frame.source.name)
        return Found.of(triplets, frame.source.name, frame.image, frame.image.size, frame.moment)


def lines(folder):
    return [json.loads(line) for line in (folder / "predictions.jsonl").read_text(encoding="utf-8").splitlines()]


def images_in(folder):
    "The sources that have lines, in order."
    return list(dict.fromkeys(line["image"] for line in lines(folder)))


def use_fakes(monkeypatch):
    "Have the commands predict with `FakePredictor`, and draw quickly."

    def render(image, triplets, size=None):
        drawn = image.resize(size or image.size)
        for box in triplets.human_boxes.astype(int).tolist():
            drawn.paste("blue", box)
        return drawn

    def draw_marks(image, marks, size):
        return render(image, SimpleNamespace(human_boxes=np.array([own.box for own in marks.values()])), size)

    monkeypatch.setattr("ipnet_hoi.commands.analysis.Predictor", FakePredictor)
    monkeypatch.setattr("ipnet_hoi.commands.pictures.draw_marks", draw_marks)
    monkeypatch.setattr("ipnet_hoi.commands.pictures.timeline_png", lambda *arguments: repr(arguments).encode())
    monkeypatch.setattr("ipnet_hoi.drawing.triplets.render", render)
