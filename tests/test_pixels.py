"Images and videos as cameras and editors save them, whole and damaged."

import io
import struct
from fractions import Fraction

import av
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from media import SIZE, distance, encoded, heic, images_in, lines, picture, still, use_fakes, write_video
from PIL import Image, ImageOps

from ipnet_hoi import InputError
from ipnet_hoi.core.images import image_size, open_image
from ipnet_hoi.predictor.sources import SourceError, list_sources, read_sources
from ipnet_hoi.predictor.video import read_frames

GREY = np.asarray(picture().convert("L")).astype(np.int64)
CLIP = [picture(number) for number in range(40)]


@pytest.fixture(autouse=True)
def fakes(monkeypatch):
    use_fakes(monkeypatch)


def frames_and_error(path):
    results = list(read_sources(list_sources(path)))
    errors = [str(result) for result in results if isinstance(result, SourceError)]
    return [result for result in results if not isinstance(result, SourceError)], "".join(errors)


DEEP_GREY = {
    "8 in 16": GREY.astype(np.uint16),
    "10 in 16": (GREY * 4).astype(np.uint16),
    "12 in 16": (GREY * 16).astype(np.uint16),
    "14 in 16": (GREY * 64).astype(np.uint16),
    "16": (GREY * 256).astype(np.uint16),
    "12 in 16, big-endian": (GREY * 16).astype(">u2"),
    "8 in 32": GREY.astype(np.int32),
    "16 in 32": (GREY * 257).astype(np.int32),
    "31": (GREY << 23).astype(np.int32),
    "signed": (GREY * 10 - 1000).astype(np.int32),
    "0 to 1": (GREY / 255).astype(np.float32),
    "0 to 1 with overshoot": (GREY / 255 * 1.01 - 0.005).astype(np.float32),
    "0 to 255": GREY.astype(np.float32),
    "0 to 65535": (GREY * 257).astype(np.float32),
    "-1 to 1": (GREY / 127.5 - 1).astype(np.float32),
    "kelvin": (GREY / 10 + 290).astype(np.float32),
    "with NaN": np.where(GREY == GREY.min(), np.nan, GREY / 255).astype(np.float32),
}


@pytest.mark.parametrize("name", DEEP_GREY)
def test_deep_grey_images(name):
    image = Image.fromarray(DEEP_GREY[name])
    for source in [image, encoded(image, "TIFF")]:
        assert distance(open_image(source), picture().convert("L").convert("RGB")) < 2


def test_unsigned_32_bit_tiff():
    signed = encoded(Image.fromarray((GREY << 24).astype(np.uint32).view(np.int32)), "TIFF")
    sample_format = struct.pack("<HHI", 339, 3, 1)
    unsigned = signed.replace(sample_format + b"\2", sample_format + b"\1")
    assert distance(open_image(unsigned), picture().convert("L").convert("RGB")) < 2


@pytest.mark.parametrize("factor", [4, 16, 257])
@pytest.mark.parametrize(("codec", "layout"), [("png", "rgb48be"), ("tiff", "rgb48le"), ("ppm", "rgb48be")])
def test_deep_colour_images(codec, layout, factor):
    content = still(np.asarray(picture()).astype(np.uint16) * factor, layout, codec)
    assert distance(open_image(content), picture()) < 2


def test_a_dark_16_bit_image_stays_dark():
    dark = np.asarray(picture()) // 8
    assert distance(open_image(still(dark.astype(np.uint16) * 257, "rgb48be", "png")), Image.fromarray(dark)) == 0


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation(tmp_path, kind, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    marked = picture()
    marked.info["exif"] = exif.tobytes()
    (tmp_path / "a").write_bytes(encoded(picture(), kind, exif=exif))
    upright = open_image(tmp_path / "a")
    assert distance(upright, ImageOps.exif_transpose(marked)) < 4
    assert image_size(tmp_path / "a") == upright.size
    assert distance(open_image(upright), upright) == 0


def exif_of(*entries):
    return b"Exif\0\0II*\0\x08\0\0\0" + struct.pack("<H", len(entries)) + b"".join(entries) + bytes(4)


@pytest.mark.parametrize(
    "odd_entry",
    [
        struct.pack("<HHI4s", 282, 2, 3, b"72"),  # a resolution as text
        struct.pack("<HHII", 0x8769, 4, 1, 99999),  # a pointer to nowhere
        struct.pack("<HHII", 0x8825, 2, 1, 0),  # text in place of a pointer
        struct.pack("<HHIi", 296, 9, 1, -5),  # a negative unit
    ],
)
def test_an_odd_exif_tag_beside_the_orientation(odd_entry):
    exif = exif_of(struct.pack("<HHII", 274, 3, 1, 6), odd_entry)
    assert distance(open_image(encoded(picture().rotate(90, expand=True), "JPEG", exif=exif)), picture()) < 4


def test_exif_that_cannot_be_read_is_passed_over():
    assert distance(open_image(encoded(picture(), "PNG", exif=b"Exif\0\0nonsense")), picture()) == 0


def test_a_broken_avif_is_named(cli, tmp_path):
    content = encoded(picture(), "AVIF")
    (tmp_path / "bad.avif").write_bytes(content[: content.index(b"mdat") + 4].ljust(len(content), b"\xff"))
    assert "bad.avif: cannot read the image" in cli("predict", "bad.avif", status=1).err


def test_heic_as_phones_save_it(cli, tmp_path):
    (tmp_path / "photos").mkdir()
    path = tmp_path / "photos/IMG_0001.HEIC"
    path.write_bytes(heic(picture().rotate(-90, expand=True), quarter_turns=1))
    assert distance(open_image(path), picture()) < 4
    assert image_size(path) == SIZE
    cli("predict", "photos", "--out", "out")
    assert images_in(tmp_path / "out") == ["IMG_0001.HEIC"]


def test_bytes_and_open_files(tmp_path):
    class Pipe(io.BytesIO):
        def seekable(self):
            return False

    content = encoded(picture(), "PNG")
    (tmp_path / "a.png").write_bytes(content)
    with (tmp_path / "a.png").open("rb") as file, (tmp_path / "a.png").open() as text:
        *frames, error = read_sources(list_sources([content, bytearray(content), Pipe(content), file, file, text]))
        assert not file.closed
    assert [frame.source.name for frame in frames] == ["image_1", "image_2", "image_3", "a.png", "a-2.png"]
    assert all(distance(frame.image, picture()) == 0 for frame in frames)
    assert "'rb'" in str(error)


@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
@pytest.mark.parametrize("mirror", [None, "hflip", "vflip"])
def test_a_video_is_turned_and_mirrored_as_in_a_player(tmp_path, degrees, mirror):
    def prepare(stream):
        stream.set_display_rotation(degrees, **({mirror: True} if mirror else {}))

    ((_, image),) = read_frames(write_video(tmp_path / "a.mp4", [picture()], prepare=prepare))
    turned = picture().rotate(degrees, expand=True)
    assert distance(image, {None: turned, "hflip": ImageOps.mirror(turned), "vflip": ImageOps.flip(turned)}[mirror]) < 5


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
@pytest.mark.parametrize("stored_width", [48, 144])
def test_pixels_that_are_not_square(tmp_path, name, stored_width):
    def prepare(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(SIZE[0], stored_width)

    path = write_video(tmp_path / name, [picture().resize((stored_width, SIZE[1]))] * 20, prepare=prepare)
    assert distance(next(read_frames(path))[1], picture()) < 5


@pytest.mark.parametrize(("transfer", "grey", "white"), [(16, 0.38, 0.58), (18, 0.38, 0.75)], ids=["PQ", "HLG"])
def test_hdr_is_as_bright_as_ordinary_video(tmp_path, transfer, grey, white):
    "ITU-R BT.2408 gives the signal levels of an 18% grey card, which is 26 cd/m², and of reference white."

    def prepare(stream):
        stream.codec_context.pix_fmt = "yuv420p10le"
        stream.codec_context.color_trc = transfer
        stream.codec_context.color_primaries = 9

    signal = np.repeat([0, grey, white, 1], 16)[None, :, None] * np.ones((16, 1, 3))
    frame = av.VideoFrame.from_ndarray((signal * 65535).astype(np.uint16), "rgb48le")
    ((_, image),) = read_frames(write_video(tmp_path / "a.mov", [frame], prepare=prepare))
    assert np.asarray(image)[8, 8::16, 1].tolist() == pytest.approx([0, 100, 243, 255], abs=7)


def test_a_damaged_packet_costs_only_its_frames(cli, tmp_path):
    path = write_video(tmp_path / "hole.mp4", CLIP, options={"g": "10", "sc_threshold": "0"})
    with av.open(path) as container:
        packet = list(container.demux())[20]
    content = bytearray(path.read_bytes())
    content[packet.pos : packet.pos + packet.size] = b"\xff" * packet.size
    path.write_bytes(content)
    frames, error = frames_and_error(path)
    assert "hole.mp4: has damaged packets" in error
    assert [frame.moment.number for frame in frames[-10:]] == list(range(30, 40))
    assert distance(frames[-1].image, CLIP[-1]) < 4
    assert "damaged" in cli("predict", path, "--every", 0, "--out", "out", status=1).err
    assert lines(tmp_path / "out")[-1]["frame"] == 39
    assert len(list(read_frames(tmp_path / "out/hole.mp4"))) == len(frames)


CONTAINERS = {
    "a.avi": {"codec": "mpeg4"},
    "b.avi": {},
    "a.mkv": {},
    "a.flv": {},
    "a.webm": {"codec": "libvpx"},
    "a.mp4": {"muxing": {"movflags": "faststart"}},
    "a.ts": {},
    "a.m2ts": {},
    "a.mpg": {"codec": "mpeg2video"},
    "a.wmv": {"codec": "wmv2"},
    "a.h264": {},
}


@pytest.mark.parametrize("name", CONTAINERS)
def test_a_whole_video_in_a_folder_has_all_its_frames_and_no_complaint(tmp_path, name):
    write_video(tmp_path / name, CLIP, **CONTAINERS[name])
    (tmp_path / "script.ts").write_text("Great: this is TypeScript")
    frames, error = frames_and_error(tmp_path)
    assert not error
    assert [frame.moment.number for frame in frames] == list(range(40))
    assert [float(frame.moment.time) for frame in frames] == pytest.approx(np.arange(40) / 25)


@pytest.mark.parametrize("name", ["a.avi", "a.mkv", "a.flv", "a.webm", "a.mp4"])
def test_a_cut_video_gives_its_frames_and_says_so(tmp_path, name):
    path = write_video(tmp_path / name, CLIP, **CONTAINERS[name])
    with av.open(path) as container:
        cut = list(container.demux())[25].pos
    path.write_bytes(path.read_bytes()[:cut])
    frames, error = frames_and_error(path)
    assert 20 <= len(frames) <= 25
    assert f"{name}: is cut off" in error


def test_sound_that_outlasts_the_picture_is_no_cut(tmp_path):
    with av.open(tmp_path / "a.mkv", "w") as container:
        video = container.add_stream("libx264", 25, width=SIZE[0], height=SIZE[1])
        sound = container.add_stream("aac", 8000, layout="mono")
        container.mux(video.encode(av.VideoFrame.from_image(picture())) + video.encode())
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 24000), np.float32), "fltp", "mono")
        silence.sample_rate = 8000
        container.mux(sound.encode(silence) + sound.encode())
    assert len(list(read_frames(tmp_path / "a.mkv"))) == 1


def test_times_go_on_where_clips_were_joined(cli, tmp_path):
    first = write_video(tmp_path / "1.ts", CLIP[:10]).read_bytes()
    second = write_video(tmp_path / "2.ts", [image.rotate(90, expand=True) for image in CLIP[:10]]).read_bytes()
    (tmp_path / "change.mts").write_bytes(first + second)
    cli("predict", "change.mts", "--out", "out")
    for name in ["change.mts", "out/change.mts.mp4"]:
        times = [moment.time for moment, _ in read_frames(tmp_path / name)]
        assert times == [Fraction(number, 25) for number in range(20)]


def test_a_video_too_wide_for_the_encoder(cli, tmp_path):
    write_video(tmp_path / "wide.mkv", [picture().resize((20000, 16))] * 2, codec="ffv1")
    cli("predict", "wide.mkv", "--every", 0, "--out", "out")
    assert {line["frame"] for line in lines(tmp_path / "out")} == {0, 1}
    assert [image.width for _, image in read_frames(tmp_path / "out/wide.mkv.mp4")] == [8192] * 2


@pytest.fixture(scope="module")
def specimens(tmp_path_factory):
    folder = tmp_path_factory.mktemp("specimens")
    exif = Image.Exif()
    exif.update({0x0112: 6, 282: 72, 271: "maker"})
    files = {f"a.{kind}": encoded(picture(), kind, exif=exif) for kind in ["jpeg", "png", "webp", "avif", "tiff"]}
    files |= {f"a.{kind}": encoded(picture(), kind) for kind in ["gif", "bmp", "ppm"]}
    files["a.heic"] = heic(picture())
    files["float.tif"] = encoded(Image.fromarray(DEEP_GREY["0 to 1"]), "TIFF", compression="tiff_lzw")
    files["deep.png"] = still(np.asarray(picture()).astype(np.uint16) * 16, "rgb48be", "png")
    return files | {name: write_video(folder / name, CLIP[:6], **how).read_bytes() for name, how in CONTAINERS.items()}


@st.composite
def damaged(draw, content):
    "`content` with bytes overwritten, dropped or added, often in its header, and perhaps cut off."
    content = bytearray(content)
    for _ in range(draw(st.integers(1, 4))):
        start = draw(st.integers(0, min(len(content), 200)) | st.integers(0, len(content)))
        patch = draw(st.binary(min_size=1, max_size=8) | st.sampled_from([bytes(64), b"\xff" * 64]))
        content[start : start + draw(st.sampled_from([len(patch), len(patch), 0, 100]))] = patch
    return content[: draw(st.none() | st.integers(0, len(content)))]


@settings(max_examples=150)
@given(data=st.data())
def test_any_damage_gives_a_result_or_names_the_file(cli, tmp_path, specimens, data):
    name = data.draw(st.sampled_from(sorted(specimens)))
    (tmp_path / name).write_bytes(data.draw(damaged(specimens[name])))
    picture().save(tmp_path / "good.png")
    frames, error = frames_and_error(tmp_path / name)
    assert frames or error
    assert not error or error.startswith(f"{tmp_path / name}: ")
    if not list_sources(tmp_path / name)[0].is_video and error:
        with pytest.raises(InputError, match=name):
            open_image(tmp_path / name)
    outcome = cli("predict", name, "good.png", "--out", "out", "--overwrite", "--no-draw", status=int(bool(error)))
    assert not error or name in outcome.err
    assert images_in(tmp_path / "out")[-1] == "good.png"
