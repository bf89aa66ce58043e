"Cameras and streams. Each is the test's own, on the loopback address, and the tests wait for frames, not for seconds."

import itertools
import signal
import subprocess
import sys
import threading
import time
from contextlib import closing
from fractions import Fraction
from pathlib import Path

import pytest
from media import lines, write_video
from stage import RATE, RED, STORY, in_commands, stage_predictor, staged

from bench.camera import running_camera, stamp_of
from ipnet_hoi import InputError, InputWarning
from ipnet_hoi.predictor import live
from ipnet_hoi.predictor.video import Moment, displayed, read_frames

PATIENCE = 60  # seconds, after which a test fails rather than hangs
ADDRESSES = ["rtsp://{}/door", "http://{}/door.mjpg"]
HOLDING = staged({RED: 50}, [RED])


@pytest.fixture
def predictor(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    return in_commands(stage_predictor(), monkeypatch)


@pytest.fixture
def camera():
    with running_camera(lambda number: HOLDING, rate=50) as camera:
        yield camera


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.fixture
def arrived(monkeypatch):
    "The moments of the frames that the reading thread has taken from the network."
    moments = []

    def noting(*arguments):
        for moment, picture in live.reconnecting(*arguments):
            yield moment, picture
            moments.append(moment)

    monkeypatch.setattr("ipnet_hoi.predictor.sources.reconnecting", noting)
    return moments


@pytest.mark.parametrize("address", ADDRESSES)
def test_a_slow_model_gets_the_newest_frame_and_the_others_cost_no_picture(
    predictor, camera, arrived, address, monkeypatch
):
    pictures = []
    monkeypatch.setattr("ipnet_hoi.predictor.video.displayed", lambda *given: pictures.append(1) or displayed(*given))
    with closing(predictor.stream(address.format(camera.host), every=0)) as results:
        found = next(results)
        for _ in range(3):
            wait_for(lambda earlier=found: arrived and arrived[-1].number >= earlier.moment.number + 10)
            newest = arrived[-1].number
            earlier, found = found, next(results)
            assert found.moment.number >= newest
            assert stamp_of(found.image) - stamp_of(earlier.image) == found.moment.number - earlier.moment.number
    assert len(pictures) == 4


def test_rtsp_asks_for_tcp(predictor, camera):
    with closing(predictor.stream(f"rtsp://{camera.host}/door")) as results:
        assert next(results).phrases == ["hold cup"]
    (setup,) = (request for request in camera.requests if request.startswith("SETUP"))
    assert "Transport: RTP/AVP/TCP" in setup


@pytest.mark.parametrize("address", ADDRESSES)
def test_a_broken_stream_is_opened_again(predictor, camera, address):
    source = address.format(f"ann:s3cret@{camera.host}")
    with pytest.warns(InputWarning, match="reconnecting") as warned, closing(predictor.stream(source)) as results:
        before = next(results)
        camera.hang_up(0.5)
        after = next(found for found in results if found.moment.breaks)
    assert after.moment.number > before.moment.number and after.time >= before.time + 0.4
    assert not any("s3cret" in str(warning.message) for warning in warned)


@pytest.mark.filterwarnings("ignore:.*reconnecting")
def test_a_stream_that_stays_away_ends_its_events_and_is_an_error(predictor, camera, monkeypatch):
    monkeypatch.setattr(live, "PATIENCE_SECONDS", 0.3)
    events = []
    with pytest.raises(InputError, match="has not come back"):
        for found in predictor.stream(f"rtsp://{camera.host}/door", on_event=events.append):
            if found.events:
                camera.hang_up(PATIENCE)
    assert [event.phrase for event in events] == ["hold cup"]


def test_a_stream_that_never_answers_is_an_error_at_once(cli, predictor, camera):
    camera.hang_up(PATIENCE)
    assert "door: cannot read the video" in cli("predict", f"rtsp://{camera.host}/door", status=1).err


@pytest.mark.parametrize(("away", "expected"), [(1, [(1, 0, 5)]), (10, [(1, 0, 2), (2, 12, 14)])])
def test_events_go_on_over_a_short_break_only(predictor, monkeypatch, away, expected):
    def frames(*_):
        for number in range(40):
            breaks = number // 20
            yield Moment(number, Fraction(number, RATE) + breaks * away, Fraction(RATE), breaks), HOLDING

    monkeypatch.setattr("ipnet_hoi.predictor.sources._live_pictures", frames)
    assert [(event.track, event.start, event.end) for event in predictor.events("camera:0")] == expected


def test_an_http_camera_without_a_suffix_needs_to_be_called_live(cli, predictor, camera):
    assert "give --live" in cli("predict", f"http://{camera.host}/video", "--out", "refused", status=1).err
    cli("predict", f"http://{camera.host}/video", "--live", "--out", "out", "--end", "2")
    assert {line["track"] for line in lines(Path("out"))} == {1}
    assert len(list(read_frames(Path("out/video.mp4")))) >= len(lines(Path("out")))


def test_a_file_cannot_be_live(cli, predictor):
    assert "cannot be live" in cli("predict", write_video("a.mp4", STORY[:2]), "--live", status=1).err


def test_the_callers_frames_may_be_live(predictor):
    is_busy = threading.Event()
    have_all_come = threading.Event()

    def frames():
        yield STORY[0]
        is_busy.wait(PATIENCE)
        yield from STORY[1:]
        have_all_come.set()

    numbers = []
    for found in predictor.stream(frames(), fps=RATE, live=True):
        numbers.append(found.moment.number)
        is_busy.set()
        have_all_come.wait(PATIENCE)
    assert numbers == [0, len(STORY) - 1]


KILLED = """
import os, signal, sys
from fractions import Fraction
import pytest, stage
from ipnet_hoi.cli import main
from ipnet_hoi.predictor import sources, video

def frames(*_):
    for number, image in enumerate(stage.STORY[:62]):
        yield video.Moment(number, Fraction(number, stage.RATE), Fraction(stage.RATE)), image
    os.kill(os.getpid(), signal.SIGKILL)

sources._live_pictures = frames
stage.in_commands(stage.stage_predictor(), pytest.MonkeyPatch())
main(sys.argv[1:])
"""


@pytest.mark.skipif(sys.platform == "win32", reason="it uses SIGKILL")
def test_a_kill_loses_no_line_and_no_event(cli, predictor, tmp_path, monkeypatch):
    arguments = ["predict", "camera:0", "--out", str(tmp_path / "out"), "--no-draw"]
    killed = subprocess.run([sys.executable, "-c", KILLED, *arguments], cwd=Path(__file__).parent, capture_output=True)
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    frames = list(itertools.chain(range(12, 40, 4), range(48, 62, 4)))
    assert [line["frame"] for line in lines(Path("out"))] == frames
    ended = '"camera_0",1,"hold","cup",1.2,4.0,0.9,"hold cup"'
    assert Path("out/events.csv").read_text().splitlines()[1:] == [ended]

    monkeypatch.setattr("ipnet_hoi.predictor.sources._live_pictures", lambda *_: pytest.fail("it was opened again"))
    cli(*arguments, "--resume")
    under_way = '"camera_0",2,"hold","cup",4.8,6.1,0.9,"hold cup"'
    assert Path("out/events.csv").read_text().splitlines()[1:] == [ended, under_way]
    assert [line["frame"] for line in lines(Path("out"))] == frames
