"From a video to its lines, events and pictures, in Python and at the command line."

import csv
import gc
import itertools
import signal
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
import supervision as sv
from media import lines, write_video
from PIL import Image, ImageColor
from stage import (
    BLUE,
    RATE,
    RED,
    SIZE,
    STORY,
    STORY_EVENTS,
    backdrop,
    find_blocks,
    in_commands,
    spans,
    stage_predictor,
    staged,
)

from ipnet_hoi import InputError
from ipnet_hoi.drawing.frames import draw_marks, track_colour
from ipnet_hoi.predictor.video import read_frames

OUT = Path("out")


@pytest.fixture
def predictor(monkeypatch):
    return in_commands(stage_predictor(), monkeypatch)


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("clips") / "story.mp4", STORY, rate=RATE, options={"qp": "0"})


def written_spans(folder=OUT):
    with (folder / "events.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    return [(int(row["track"]), row["verb"], row["object"], float(row["start"]), float(row["end"])) for row in rows]


def test_the_command_gives_lines_events_a_table_and_a_timeline(cli, predictor, clip):
    printed = cli("predict", clip, "--out", OUT).out
    assert written_spans() == STORY_EVENTS
    assert ["story.mp4", "1", "hold", "cup", "0:01.2", "0:04.0", "0.90"] in map(str.split, printed.splitlines())
    red = [(line["frame"], line["time"]) for line in lines(OUT) if line["track"] == 1]
    assert red == [(frame, frame / RATE) for frame in [*range(12, 40, 4), 68]]  # lines are not smoothed
    timeline = Image.open(OUT / "story.mp4.timeline.png").convert("RGB")
    colours = {colour for _, colour in timeline.getcolors(1 << 24)}
    assert {ImageColor.getrgb(track_colour(track)) for track in (1, 2)} <= colours


@pytest.mark.parametrize("every", ["0", "0.2"])
def test_another_pace_gives_the_same_events(cli, predictor, clip, every):
    cli("predict", clip, "--out", OUT, "--every", every, "--no-draw")
    assert written_spans() == STORY_EVENTS
    assert (predictor.work["frames"] == len(STORY)) == (every == "0")


def test_a_part_keeps_the_times_of_the_whole(cli, predictor, clip):
    cli("predict", clip, "--out", OUT, "--start", "0:02", "--end", "3.5")
    assert written_spans() == [(1, "hold", "cup", 2.0, 3.5)]
    assert [line["frame"] for line in lines(OUT)] == [20, 24, 28, 32]
    assert len(list(read_frames(OUT / "story.mp4"))) == 15
    assert "no frame in the part" in cli("predict", clip, "--out", "late", "--start", "60", status=1).err
    assert "must come after" in cli("predict", clip, "--out", "never", "--start", "3", "--end", "2", status=1).err


def test_each_video_has_its_own_tracks(cli, predictor, clip, tmp_path):
    (tmp_path / "again.mp4").write_bytes(clip.read_bytes())
    cli("predict", clip, "again.mp4", "--out", OUT, "--no-draw")
    assert written_spans() == 2 * STORY_EVENTS


def test_the_long_tail_changes_no_event(cli, predictor, clip):
    cli("predict", clip, "--out", OUT, "--threshold", "0", "--no-draw")
    assert written_spans() == STORY_EVENTS


def test_every_frame_is_drawn_with_gliding_boxes_and_steady_captions(cli, predictor, clip, monkeypatch):
    drawn = []

    def recording(image, marks, size):
        drawn.append(marks)
        return draw_marks(image, marks, size)

    monkeypatch.setattr("ipnet_hoi.commands.pictures.draw_marks", recording)
    cli("predict", clip, "--out", OUT)
    moments, frames = zip(*read_frames(OUT / "story.mp4"), strict=True)
    assert [moment.time for moment in moments] == [Fraction(number, RATE) for number in range(len(STORY))]
    lefts = [marks[1].box[0] for marks in drawn]
    assert 0 <= np.diff(lefts).min() and np.diff(lefts).max() <= 0.5 and lefts[-1] > 40
    for track, expected in [(1, [[], ["hold cup"], []]), (2, [[], ["hold cup"]])]:
        assert [phrases for phrases, _ in itertools.groupby(list(marks[track].things) for marks in drawn)] == expected
    for frame in frames:
        assert frame.getpixel((160, 80)) == pytest.approx(ImageColor.getrgb(track_colour(2)), abs=45)


def with_beep(path):
    "The story, with a beep from 3 to 3.5 s."
    with av.open(path, "w") as container:
        video = container.add_stream("libx264", RATE, width=SIZE[0], height=SIZE[1])
        audio = container.add_stream("aac", 48_000, layout="mono")
        times = np.arange(9 * 48_000) / 48_000
        sound = av.AudioFrame.from_ndarray(
            np.float32([np.sin(3000 * times) * (abs(times - 3.25) < 0.25)]), "flt", "mono"
        )
        sound.sample_rate = 48_000
        sound.pts = 0
        for image in STORY:
            container.mux(video.encode(av.VideoFrame.from_image(image)))
        container.mux(video.encode() + audio.encode(sound) + audio.encode())
    return path


@pytest.mark.parametrize(("name", "start"), [("a.mp4", 0), ("a.mp4", 2), ("a.mkv", 0), ("a.ts", 2)])
def test_the_drawn_video_keeps_the_sound_in_step(cli, predictor, name, start):
    cli("predict", with_beep(name), "--out", OUT, "--start", start)
    with av.open(next(OUT.glob("*.mp4"))) as container:
        loudness = np.abs(np.concatenate([frame.to_ndarray()[0] for frame in container.decode(audio=0)]))
    assert np.flatnonzero(loudness > 0.3)[[0, -1]] / 48_000 + start == pytest.approx([3, 3.5], abs=0.08)
    assert len(loudness) / 48_000 == pytest.approx(9 - start, abs=0.15)


@pytest.mark.parametrize("stop_at", [1, 6, 14, 20])
def test_a_resumed_video_gives_the_files_of_an_unbroken_run(cli, predictor, clip, stop_at):
    cli("predict", clip, "--out", "whole")
    passes = predictor.work.pop("frames")
    detect = predictor.detect

    def interrupting(image):
        if predictor.work["frames"] == stop_at:
            signal.raise_signal(signal.SIGTERM)
        return detect(image)

    predictor.detect = interrupting
    cli("predict", clip, "--out", OUT, status=143)
    assert written_spans() == STORY_EVENTS[: stop_at >= 14]
    predictor.detect = detect
    assert "--every was 0.4" in cli("predict", clip, "--out", OUT, "--resume", "--every", "1", status=1).err
    cli("predict", clip, "--out", OUT, "--resume")
    assert predictor.work["frames"] == passes
    for name in ["predictions.jsonl", "events.csv", "story.mp4.timeline.png"]:
        assert (OUT / name).read_bytes() == Path("whole", name).read_bytes()
    assert len(list(read_frames(OUT / "story.mp4"))) == len(STORY)


def test_a_users_own_table_of_events_is_never_replaced(cli, predictor, clip):
    OUT.mkdir()
    (OUT / "events.csv").write_text("birthday,3 May\n")
    assert "events.csv: exists already" in cli("predict", clip, "--out", OUT, "--overwrite", status=1).err
    assert (OUT / "events.csv").read_text() == "birthday,3 May\n"


def refilling(images):
    buffer = np.empty_like(images[0])
    for image in images:
        buffer[:] = image
        yield buffer


@pytest.mark.parametrize("form", [list, iter, np.stack, refilling])
def test_any_iterable_of_frames_is_a_video(predictor, form):
    assert spans(predictor.events(form(STORY), fps=RATE)) == STORY_EVENTS


def test_frames_without_a_rate_are_all_analysed(predictor):
    assert [found.moment.number for found in predictor.stream(iter(STORY[:5]))] == [0, 1, 2, 3, 4]
    assert list(predictor.stream(iter([]))) == []


def test_an_event_arrives_soon_after_its_end_even_if_the_video_has_none(predictor):
    frames = itertools.chain(STORY, itertools.repeat(STORY[-1]))
    events = []
    found = next(found for found in predictor.stream(frames, fps=RATE, on_event=events.append) if events)
    assert spans(events) == STORY_EVENTS[:1] and found.time == 5.2


def test_a_bad_frame_is_named_after_the_events_before_it(predictor):
    events = predictor.events(iter([*STORY[:30], np.zeros(3)]), fps=RATE)
    assert spans([next(events)]) == [(1, "hold", "cup", 1.2, 3.0)]
    with pytest.raises(InputError, match="frame 30"):
        next(events)


def test_a_result_has_its_time_and_tracks(predictor, clip):
    found = next(found for found in predictor.stream(clip) if found.time == 6)
    assert found.tracks.tolist() == [2] and spans(found.events) == [(2, "hold", "cup", 4.8, 6.1)]
    assert found.to_supervision().tracker_id.tolist() == [2, -1]
    assert found.filter(verb="hold").to_pandas()[["time", "track"]].to_numpy().tolist() == [[6, 2]]
    assert found[:0].to_supervision().tracker_id.tolist() == []


def as_supervision(boxes, ids):
    return sv.Detections(boxes.boxes, tracker_id=ids, data={"class_name": boxes.labels.astype(str)})


@pytest.mark.parametrize(
    "form", [as_supervision, lambda boxes, ids: type(boxes).of(boxes.boxes, boxes.labels, ids=ids)]
)
def test_the_callers_ids_are_the_tracks(predictor, clip, form):
    def tracked(image):
        boxes = find_blocks(image)
        return form(boxes, np.array([70, 0, 5])[: len(boxes)])

    events = []
    results = list(predictor.stream(clip, tracked, on_event=events.append))
    assert [event.track for event in events] == [70, 0]
    assert results[-1].to_supervision().tracker_id.tolist() == [0, 5]


def test_a_cut_ends_the_events(predictor):
    other_shot = staged({RED: 60}, [RED], seed=1).transpose(Image.Transpose.FLIP_TOP_BOTTOM)
    events = predictor.events([staged({RED: 10}, [RED])] * 20 + [other_shot] * 20, fps=RATE)
    assert spans(events) == [(1, "hold", "cup", 0, 2), (2, "hold", "cup", 2, 4)]


def test_an_occlusion_splits_no_event(predictor):
    frames = [staged({RED: 10}, [RED])] * 20 + [backdrop()] * 20 + [staged({RED: 20}, [RED])] * 20
    assert spans(predictor.events(frames, fps=RATE)) == [(1, "hold", "cup", 0, 6)]


@pytest.mark.parametrize("people", [{}, {RED: 50}])
def test_a_still_scene_is_paid_for_once_despite_noise(predictor, people):
    noise = np.random.default_rng(0).normal(0, 2, (40, SIZE[1], SIZE[0], 3))
    frames = (staged(people, [RED]) + noise).clip(0, 255).astype(np.uint8)
    assert [len(found) for found in predictor.stream(frames, fps=RATE)] == [len(people)] * 10
    assert predictor.work["frames"] == 1


def test_someone_who_looks_the_same_is_scored_once(predictor):
    frames = [staged({RED: number, BLUE: 160}, [BLUE]).copy() for number in range(40)]
    for number, frame in enumerate(frames):
        frame.paste("white", (number + 2, 50 + number, number + 10, 56 + number))
    assert spans(predictor.events(frames, fps=RATE)) == [(2, "hold", "cup", 0, 4)]
    assert predictor.work == {"frames": 10, "people": 11}


def test_a_small_thing_is_noticed_on_a_busy_shirt(predictor):
    frames = [staged({RED: 50}), staged({RED: 50}, [RED])]
    for frame, top in itertools.product(frames, range(46, 100, 8)):
        frame.paste("white", (50, top, 74, top + 3))
    assert [len(found) for found in predictor.stream(frames, fps=1)] == [0, 1]


def test_a_slow_change_is_noticed(predictor):
    before, after = staged({RED: 50}), staged({RED: 50}, [RED])
    frames = [Image.blend(before, after, min(number / 200, 1)) for number in range(240)]
    (event,) = predictor.events(frames, fps=RATE)
    assert 15 < event.start < 20 and predictor.work["frames"] < 30


def test_nothing_piles_up_over_a_long_video(predictor):
    def visits():
        for number in itertools.count():
            yield staged({RED: 10 * (number % 10)} if number % 10 < 5 else {}, [RED])

    alive = []
    events = 0
    for events, _ in enumerate(predictor.events(visits(), fps=1, end=300), 1):
        if events in (5, 25):
            gc.collect()
            alive.append(len(gc.get_objects()))
    assert events == 30 and alive[1] - alive[0] < 20
