"Accidents during `predict` and `label`: each costs as little as it can, and a stopped run can be finished."

import errno
import itertools
import json
import os
import random
import shutil
import signal
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from media import FakePredictor, images_in, lines, picture, use_fakes, write_video
from PIL import Image

from ipnet_hoi import read_labels, write_labels
from ipnet_hoi.cli import main
from ipnet_hoi.core.files import locked
from ipnet_hoi.data.runs import unfinished
from ipnet_hoi.predictor.video import Moment, read_frames

resource = pytest.importorskip("resource", reason="these tests use POSIX signals and limits")
NAMES = ["a.jpg", "b/c.png", "clip.mp4", "d.jpg"]


@pytest.fixture(autouse=True)
def photos(monkeypatch, tmp_path):
    use_fakes(monkeypatch)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "photos/b").mkdir(parents=True)
    for number, name in enumerate(["a.jpg", "b/c.png", "d.jpg"]):
        picture(number).save(f"photos/{name}")
    Image.new("RGB", (40, 40)).save("photos/black.png")
    write_video("photos/clip.mp4", [picture(number) for number in range(12)], rate=2)


@pytest.fixture
def before_image(monkeypatch):
    "Has `action` happen once, just before the predictor sees its image number `count`, from 0."

    def arrange(count, action):
        predict = FakePredictor.long_tail
        calls = itertools.count()

        def patched(*arguments):
            if next(calls) == count:
                action()
            return predict(*arguments)

        monkeypatch.setattr(FakePredictor, "long_tail", patched)

    return arrange


def ctrl_c():
    signal.raise_signal(signal.SIGINT)


def content_of(path):
    "A file's bytes. H.264 is not encoded to the same bytes each time, so of a video it is where each frame's box is."
    if path.read_bytes()[4:8] != b"ftyp":
        return path.read_bytes()
    rows = [(moment, np.asarray(image)[25].astype(int)) for moment, image in read_frames(path)]
    return [(moment, (row[:, 2] - row[:, 0] > 128).argmax()) for moment, row in rows]


def visible(folder):
    "The content of each file that a user sees in `folder`."
    paths = {path.relative_to(folder): path for path in Path(folder).rglob("*") if path.is_file()}
    return {str(name): content_of(path) for name, path in paths.items() if not str(name).startswith(".")}


def in_a_child(arguments, prepare):
    "The exit status of the command in a forked process, which calls `prepare` first."
    process = os.fork()
    if process == 0:
        status = 99  # a traceback
        try:
            sys.stdout = sys.stderr = open(os.devnull, "w")
            prepare()
            status = main(arguments)
        finally:
            os._exit(status)
    return os.waitstatus_to_exitcode(os.waitpid(process, 0)[1])


def on_each_statement(action):
    "Call `action` before each statement of the code that keeps a run's files, in this thread."
    watched = ("predict.py", "pictures.py", "journal.py", "run_folders.py", "runs.py", "files.py", "video.py")

    def on_line(frame, event, _):
        if event == "line":
            action()
        return on_line

    def on_call(frame, *_):
        path = frame.f_code.co_filename
        return on_line if "ipnet_hoi" in path and path.endswith(watched) else None

    sys.settrace(on_call)


def count_statements(arguments):
    counter = itertools.count()
    earlier_trace = sys.gettrace()
    on_each_statement(counter.__next__)
    try:
        assert main(arguments) == 0
    finally:
        sys.settrace(earlier_trace)
    return next(counter)


def accident(kind, share, statements, largest_file):
    "What to do in the child, so that it meets the accident `kind` after this `share` of its work."
    if kind == "full disk":
        limit = int(share * largest_file)
        return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
    counter = itertools.count()
    point = int(share * statements)
    return lambda: on_each_statement(lambda: next(counter) == point and signal.raise_signal(signal.Signals[kind]))


ROUNDS = int(os.environ.get("IPNET_HOI_ROUNDS", 6))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("replacing", [False, True], ids=["fresh", "overwrite"])
@pytest.mark.parametrize("kind", ["SIGINT", "SIGTERM", "SIGKILL", "full disk"])
def test_a_run_that_is_stopped_anywhere_resumes_to_the_unbroken_one(cli, kind, replacing):
    command = ["predict", "photos", "--out", "out", "--csv", *["--overwrite"] * replacing]
    if replacing:
        cli("predict", "photos/d.jpg", "--out", "out", "--csv")
        shutil.copytree("out", "earlier")
    earlier = visible("earlier")
    statements = count_statements(command)
    unbroken = visible("out")
    largest_file = max(Path("out", name).stat().st_size for name in unbroken)
    draw = random.Random(f"{kind} {replacing}")
    were_unfinished = 0
    for round_number in range(ROUNDS):
        shutil.rmtree("out")
        if replacing:
            shutil.copytree("earlier", "out")
        for more in [[], ["--resume"]]:  # the resumed run has an accident too
            share = (round_number + draw.random()) / ROUNDS if not more else draw.random()
            prepare = accident(kind, share, statements, largest_file)
            status = in_a_child(command + more, prepare)
            assert status in (0, 1, 130, 143, -signal.SIGTERM, -signal.SIGKILL)
            now = visible("out")
            found = now.get("predictions.jsonl")
            were_unfinished += bool(unfinished(Path("out")))
            if replacing:
                complete = earlier if found == earlier["predictions.jsonl"] else unbroken
                assert found == complete["predictions.jsonl"]
                assert now.get("predictions.csv") in (None, complete["predictions.csv"])
            elif found is not None:
                assert unbroken["predictions.jsonl"].startswith(found)
                assert found == unbroken["predictions.jsonl"] or unfinished(Path("out"))
        cli(*command, "--resume")
        assert visible("out") == unbroken
        assert unfinished(Path("out")) is None
    assert were_unfinished >= ROUNDS / 2


def test_resuming_inside_a_video_analyses_no_frame_twice(cli, before_image):
    cli("predict", "photos", "--out", "unbroken")
    before_image(8, ctrl_c)
    assert "--resume" in cli("predict", "photos", "--out", "out", status=130).err
    assert len(list(read_frames(Path("out/clip.mp4")))) == 5
    assert "--resume" in cli("predict", "photos", "--out", "out", status=1).err
    assert "in 8 more images" in cli("predict", "photos", "--out", "out", "--resume").out
    assert visible("out") == visible("unbroken")
    assert "in 0 more images" in cli("predict", "photos", "--out", "out", "--resume").out


@pytest.mark.parametrize("name", ["predictions.jsonl", ".run/journal-0.jsonl", ".run/written-0.jsonl"])
def test_resuming_after_a_torn_line(cli, before_image, name):
    cli("predict", "photos", "--out", "unbroken")
    before_image(8, ctrl_c)
    cli("predict", "photos", "--out", "out", status=130)
    path = Path("out", name)
    path.write_bytes(path.read_bytes() + b'\n["half' if "written" in name else path.read_bytes()[:-9])
    cli("predict", "photos", "--out", "out", "--resume")
    assert visible("out") == visible("unbroken")


@pytest.mark.parametrize("out", [[], ["--out", "photos"], ["--out", "photos/found"]], ids=str)
def test_resuming_finds_the_run_and_takes_no_picture_for_a_source(cli, before_image, out):
    shutil.rmtree("photos")
    os.mkdir("photos")
    for number in range(3):
        picture(number).save(f"photos/{number}.png")
    before_image(2, ctrl_c)
    cli("predict", "photos", *out, status=130)
    cli("predict", "photos", *out, "--resume")
    assert images_in(Path(out[1] if out else "runs/predict")) == ["0.png", "1.png", "2.png"]


def test_resuming_refuses_other_settings_and_sources(cli, before_image):
    before_image(2, ctrl_c)
    cli("predict", "photos", "--out", "out", status=130)
    before = visible("out")

    def refusal(*arguments):
        return cli("predict", *arguments, "--out", "out", "--resume", status=1).err

    assert "--threshold was 0.25 and is now 0.0" in refusal("photos", "--threshold", 0)
    assert "--model" in refusal("photos", "--model", "other")
    assert "--fast" in refusal("photos", "--fast")
    assert "also included b/c.png" in refusal("photos/*.*")
    picture(9).save("photos/a.jpg")
    assert "have changed: a.jpg" in refusal("photos")
    picture().save("photos/new.jpg")
    assert "did not include new.jpg" in refusal("photos")
    assert visible("out") == before


def test_resuming_a_finished_run_keeps_the_users_edits(cli):
    cli("predict", "photos", "--out", "out")
    path = Path("out/predictions.jsonl")
    path.write_text(path.read_text().replace("ball", "football"))
    assert "edited" in cli("predict", "photos", "--out", "out", "--resume", status=1).err
    assert "football" in path.read_text()


def test_an_unfinished_run_says_so_to_evaluate_and_convert(cli, before_image):
    os.remove("photos/clip.mp4")
    cli("label", "photos", "--out", "labels.json")
    before_image(2, ctrl_c)
    cli("predict", "photos", "--out", "out", status=130)
    for predictions in ["out", "out/predictions.jsonl"]:
        assert "unfinished" in cli("evaluate", "labels.json", predictions).err
        assert "unfinished" in cli("convert", predictions, "copy.jsonl", "--overwrite").err
    cli("predict", "photos", "--out", "out", "--resume")
    assert "unfinished" not in cli("evaluate", "labels.json", "out").err


def test_lines_reach_the_disk_as_they_come(cli, before_image):
    seen = []
    before_image(5, lambda: seen.extend(lines(Path("out"))))
    cli("predict", "photos", "--out", "out")
    assert (seen[-1]["image"], seen[-1]["frame"]) == ("clip.mp4", 1)


def test_ctrl_c_ends_a_camera_and_keeps_the_results(cli, before_image, monkeypatch):
    def camera(*_):
        for number in itertools.count():
            yield Moment(number, Fraction(number, 2), Fraction(2)), picture(number)

    monkeypatch.setattr("ipnet_hoi.predictor.sources._live_pictures", camera)
    cli("predict", "photos/a.jpg", "--out", "out")
    before_image(4, ctrl_c)
    cli("predict", "camera:0", "--out", "out", "--csv", "--overwrite", status=130)
    assert {line["frame"] for line in lines(Path("out"))} == {0, 1, 2, 3}
    assert len(list(read_frames(Path("out/camera_0.mp4")))) == 4
    assert Path("out/predictions.csv").exists()
    assert '"camera_0",1,"hold","ball",0.0,2.0,' in Path("out/events.csv").read_text()
    assert unfinished(Path("out")) is None


def test_ctrl_c_that_a_library_swallows_still_stops_the_run(cli, before_image):
    def swallowed():
        try:
            ctrl_c()
        except KeyboardInterrupt:
            raise TypeError("incompatible arguments") from None

    before_image(1, swallowed)
    assert "TypeError" not in cli("predict", "photos", "--out", "out", status=130).err
    assert images_in(Path("out")) == ["a.jpg"]


@pytest.mark.parametrize("stem", ["x" * 250, "写" * 83 + "x"], ids=["ascii", "wide"])
def test_the_longest_names(cli, stem):
    for suffix in ["png", "bmp", "jpg"]:
        picture().save(f"photos/{stem}.{suffix}")
    cli("predict", "photos", "--out", "out")
    assert len(images_in(Path("out"))) == len(NAMES) + 3
    assert len(visible("out")) == len(visible("photos")) + 3  # the lines, the events and a timeline


def test_a_folder_of_photographs_that_is_renamed_during_the_run(cli, before_image):
    cli("predict", "photos", "--out", "unbroken")
    before_image(0, lambda: os.rename("photos", "moved"))
    assert "d.jpg: cannot read" in cli("predict", "photos", "--out", "out", status=1).err
    assert visible("out")["a.jpg"] == visible("unbroken")["a.jpg"]
    assert "incomplete" in unfinished(Path("out"))
    cli("predict", "moved", "--out", "out", "--resume")
    assert visible("out") == visible("unbroken")


def test_the_runs_own_folder_renamed_during_the_run(cli, before_image):
    cli("predict", "photos", "--out", "unbroken")
    before_image(5, lambda: os.rename("out", "moved"))
    assert "was moved" in cli("predict", "photos", "--out", "out", status=1).err
    cli("predict", "photos", "--out", "moved", "--resume")
    assert visible("moved") == visible("unbroken")


def test_an_image_that_the_model_fails_on_costs_only_itself(cli, before_image):
    def out_of_memory():
        raise RuntimeError("out of memory")

    cli("predict", "photos", "--out", "unbroken")
    before_image(1, out_of_memory)
    assert "b/c.png: cannot be analysed" in cli("predict", "photos", "--out", "out", "--csv", status=1).err
    assert images_in(Path("out")) == ["a.jpg", "clip.mp4", "d.jpg"]
    assert "in 1 more image," in cli("predict", "photos", "--out", "out", "--resume").out
    assert lines(Path("out")) == lines(Path("unbroken"))
    assert "b/c.png" in Path("out/predictions.csv").read_text()


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left on device"), ZeroDivisionError()], ids=repr)
@pytest.mark.parametrize("function", ["save_interactions", "draw_marks", "video_writer", "timeline_png"])
def test_a_picture_that_fails_costs_only_itself(cli, monkeypatch, function, error):
    def fail(*_):
        raise error

    cli("predict", "photos", "--out", "unbroken")
    with monkeypatch.context() as patch:
        patch.setattr(f"ipnet_hoi.commands.pictures.{function}", fail)
        assert "its picture failed" in cli("predict", "photos", "--out", "out", status=1).err
    assert lines(Path("out")) == lines(Path("unbroken"))
    assert "in 0 more images" in cli("predict", "photos", "--out", "out", "--resume").out
    assert visible("out") == visible("unbroken")


def test_an_interrupted_overwrite_leaves_the_earlier_result_whole(cli, before_image):
    cli("predict", "photos/b", "photos/a.jpg", "--out", "out", "--csv")
    earlier = visible("out")
    picture(20).save("photos/a.jpg")
    before_image(3, ctrl_c)
    assert "earlier results stay" in cli("predict", "photos", "--out", "out", "--overwrite", status=130).err
    assert visible("out") == earlier
    assert "earlier predictions" in unfinished(Path("out"))
    cli("predict", "photos", "--out", "out", "--resume")
    assert images_in(Path("out")) == NAMES
    assert "predictions.csv" not in visible("out")
    assert visible("out")["a.jpg"] != earlier["a.jpg"]


def test_an_overwrite_that_reads_nothing_replaces_nothing(cli):
    cli("predict", "photos", "--out", "out")
    earlier = visible("out")
    Path("broken.jpg").touch()
    assert "earlier results stay" in cli("predict", "broken.jpg", "--out", "out", "--overwrite", status=1).err
    assert visible("out") == earlier
    assert unfinished(Path("out")) is None


@pytest.mark.parametrize("after_a_run", [False, True])
@pytest.mark.parametrize("name", ["a.jpg", "clip.mp4", "predictions.csv"])
def test_overwrite_never_replaces_the_users_own_file(cli, name, after_a_run):
    os.mkdir("out")
    if after_a_run:
        cli("predict", "photos", "--out", "out", "--csv")
    Path("out", name).write_bytes(b"the user's own")
    before = visible("out")
    assert name in cli("predict", "photos", "--out", "out", "--csv", "--overwrite", status=1).err
    assert visible("out") == before


@pytest.mark.parametrize("options", [[], ["--overwrite"]], ids=str)
def test_a_file_that_appears_during_the_run_is_not_replaced(cli, before_image, options):
    if options:
        cli("predict", "photos/a.jpg", "--out", "out")
    before_image(1, lambda: Path("out/d.jpg").write_text("the user's own"))
    assert "d.jpg" in cli("predict", "photos", "--out", "out", *options, status=1).err
    assert Path("out/d.jpg").read_text() == "the user's own"
    assert images_in(Path("out")) == NAMES


def test_a_users_own_lines_are_not_replaced(cli):
    os.mkdir("out")
    Path("out/predictions.jsonl").write_text('{"prompt": "something else"}\n')
    assert "never replaced" in cli("predict", "photos", "--out", "out", "--overwrite", status=1).err


@pytest.mark.parametrize("drawn", [False, True])
def test_a_folder_of_release_0_1_0_is_an_earlier_run(cli, drawn):
    cli("predict", "photos/a.jpg", "--out", "out", "--csv", *["--no-draw"] * (not drawn))
    shutil.rmtree("out/.run")
    if drawn:
        Path("out/.drawn.json").write_text(json.dumps(["a.jpg"]))
    assert unfinished(Path("out")) is None
    assert "cannot be resumed" in cli("predict", "photos", "--out", "out", "--resume", status=1).err
    cli("predict", "photos", "--out", "out", "--overwrite")
    assert images_in(Path("out")) == NAMES
    assert not Path("out/predictions.csv").exists()


@pytest.mark.parametrize("command", [["predict", "photos", "--out", "out"], ["label", "photos/b", "--out", "a.json"]])
def test_a_second_run_into_one_place_is_refused(cli, before_image, command):
    second = []
    before_image(0, lambda: second.append(cli(*command, "--overwrite", status=1)))
    cli(*command)
    assert "another run is writing there" in second[0].err


def test_a_run_that_never_starts_leaves_no_folder(cli):
    cli("predict", "photos", "--out", "out", "--threshold", -1, status=1)
    assert not os.path.exists("out")
    with locked(Path("out")):
        cli("predict", "photos", "--out", "out", status=1)


def labelled(path):
    return [sample.name for sample in read_labels(path).samples]


def test_label_leaves_out_a_video_and_does_the_rest(cli):
    assert "clip.mp4: is left out" in cli("label", "photos", "--out", "labels.json", status=1).err
    assert labelled("labels.json") == ["a.jpg", "b/c.png", "black.png", "d.jpg"]
    assert sorted(os.listdir()) == ["labels.json", "photos"]


@pytest.mark.parametrize("out", ["photos", "photos/a.jpg/labels.json", "x" * 300])
def test_label_refuses_a_bad_out_before_the_work(cli, before_image, out):
    before_image(0, lambda: pytest.fail("the work has begun"))
    cli("label", "photos/b", "--out", out, "--overwrite", status=1)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_label_keeps_its_work_when_stopped_and_an_earlier_file_too(cli, before_image, number):
    before_image(2, lambda: signal.raise_signal(number))
    assert "unfinished" in cli("label", "photos", "--out", "labels.json", status=128 + number).err
    assert labelled("labels.json") == ["a.jpg", "b/c.png"]
    before_image(1, lambda: signal.raise_signal(number))
    cli("label", "photos", "--out", "labels.json", "--overwrite", status=128 + number)
    assert labelled("labels.json") == ["a.jpg", "b/c.png"]
    assert labelled("labels.unfinished.json") == ["a.jpg"]


def test_a_second_ctrl_c_does_not_spoil_the_labels(cli, before_image, monkeypatch):
    def interrupted_write(*arguments):
        ctrl_c()
        write_labels(*arguments)

    monkeypatch.setattr("ipnet_hoi.commands.label.write_labels", interrupted_write)
    before_image(1, ctrl_c)
    cli("label", "photos", "--out", "labels.json", status=130)
    assert labelled("labels.json") == ["a.jpg"]


def test_label_saves_elsewhere_when_its_place_is_lost(cli, before_image, monkeypatch, tmp_path):
    def block_the_way():
        shutil.rmtree("out")
        Path("out").touch()

    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    before_image(0, block_the_way)
    outcome = cli("label", "photos/b", "--out", "out/labels.json", status=1)
    assert labelled(outcome.out.split(" to ")[-1].strip()) == ["c.png"]


PROGRAM = """
import itertools, os, signal, sys, pytest
from media import FakePredictor, use_fakes
from ipnet_hoi.cli import main

use_fakes(pytest.MonkeyPatch())
long_tail = FakePredictor.long_tail
frames = itertools.count()

def fatal(self, image, boxes, name):
    if name == "clip.mp4" and next(frames) == 5 and os.environ["FATAL"]:
        signal.raise_signal(signal.SIGKILL)
    return long_tail(self, image, boxes, name)

FakePredictor.long_tail = fatal
sys.exit(main(sys.argv[1:]))
"""


def test_two_processes_are_killed_and_resumed(cli):
    def torchrun(*more, fatal=""):
        paths = os.pathsep.join([str(Path(__file__).parent), str(Path(__file__).parents[1])])
        launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
        command = ["--nproc-per-node", "2", "program.py", "predict", "photos", "--out", "out", "--device", "cpu", *more]
        environment = os.environ | {"FATAL": fatal, "PYTHONPATH": paths}
        return subprocess.run(launcher + command, env=environment, capture_output=True, text=True, timeout=200)

    cli("predict", "photos", "--out", "unbroken")
    Path("program.py").write_text(PROGRAM)
    assert torchrun(fatal="yes").returncode != 0
    assert "unfinished" in unfinished(Path("out"))
    shutil.copytree("out", "alone")
    resumed = torchrun("--resume")
    assert resumed.returncode == 0, resumed.stderr
    assert visible("out") == visible("unbroken")
    cli("predict", "photos", "--out", "alone", "--resume")
    assert visible("alone") == visible("unbroken")
