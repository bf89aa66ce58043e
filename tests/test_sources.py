"Finding sources on disk and on the network. Every server here is the test's own, on the loopback address."

import base64
import hashlib
import http.server
import os
import signal
import socket
import threading
import traceback
from contextlib import contextmanager
from urllib.parse import quote
from urllib.request import parse_http_list, parse_keqv_list

import pytest
from hypothesis import given
from hypothesis import strategies as st
from media import encoded, images_in, picture, use_fakes, write_video

from ipnet_hoi import InputError
from ipnet_hoi.core.files import masked
from ipnet_hoi.core.images import list_images, with_images
from ipnet_hoi.core.records import Labels, Sample
from ipnet_hoi.data.scenes import example_scene, make_scenes
from ipnet_hoi.predictor.addresses import Address
from ipnet_hoi.predictor.sources import list_sources, pictures

PHOTO = encoded(picture(), "JPEG")


@pytest.fixture(autouse=True)
def fakes(monkeypatch):
    use_fakes(monkeypatch)
    monkeypatch.setenv("no_proxy", "*")


def make(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(PHOTO)


def names_of(*given):
    return [source.name for source in list_sources(list(given))]


def test_links_in_circles_give_each_photograph_once(tmp_path):
    make(tmp_path, "photos/a/1.jpg", "photos/b/2.jpg", "outside/3.jpg", "unrelated.jpg")
    links = {"a/b": "photos/b", "b/a": "photos/a", "a/up": "photos", "0": "photos/b", "top": ".", "far": "outside"}
    for name, target in links.items():
        (tmp_path / "photos" / name).symlink_to(tmp_path / target)
    (tmp_path / "outside/back").symlink_to(tmp_path / "photos/a")
    (tmp_path / "photos/self").symlink_to("self")
    expected = ["a/1.jpg", "b/2.jpg", "far/3.jpg"]
    assert list(list_images(tmp_path / "photos")) == expected
    assert names_of(tmp_path / "photos") == expected
    assert names_of(tmp_path / "photos/**/*.jpg") == expected
    assert names_of(tmp_path / "photos/**") == expected
    assert len(names_of(tmp_path / "photos/a", tmp_path / "photos/b")) == 2


def test_labels_may_name_a_photograph_through_a_link(tmp_path):
    make(tmp_path, "all/a.jpg")
    (tmp_path / "val").symlink_to("all")
    scene = example_scene()
    sample = Sample("val/a.jpg", scene.size, scene.detections, scene.links)
    labels = with_images(Labels(make_scenes(1).vocabulary, [sample], "labels"), tmp_path)
    assert labels.samples[0].image.samefile(tmp_path / "all/a.jpg")


def test_names_that_differ_in_letter_case_stay(cli, tmp_path):
    make(tmp_path, "photos/a.jpg", "photos/A.jpg", "more/a.jpg")
    if len(os.listdir("photos")) == 1:
        pytest.skip("this disk ignores letter case")
    cli("predict", "photos", "--out", "out")
    assert images_in(tmp_path / "out") == ["A.jpg", "a.jpg"]
    assert {"A.jpg", "a.jpg"} <= set(os.listdir("out"))
    assert names_of("photos", "more") == ["photos/A.jpg", "photos/a.jpg", "more/a.jpg"]


def test_what_is_no_file_in_a_folder(cli, tmp_path):
    make(tmp_path, "photos/a.jpg", "photos/folder.jpg/b.jpg", os.fsdecode(b"photos/caf\xe9.jpg"))
    os.mkfifo("photos/pipe.jpg")
    os.symlink("gone.jpg", "photos/link.jpg")
    errors = cli("predict", "photos", "typo.jpg", "x" * 300, "--out", "out", status=1).err
    assert "link.jpg: cannot read" in errors and "typo.jpg: no such file" in errors
    assert images_in(tmp_path / "out") == ["a.jpg", "caf\\udce9.jpg", "folder.jpg/b.jpg"]


def test_a_folder_that_cannot_be_listed_is_named(cli, tmp_path, monkeypatch):
    make(tmp_path, "photos/a.jpg", "photos/private/b.jpg")
    scandir = os.scandir

    def refusing(path):
        if str(path).endswith("private"):
            raise PermissionError(13, "Permission denied", path)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refusing)
    assert "private: cannot be listed" in cli("predict", "photos", "--out", "out", status=1).err
    assert images_in(tmp_path / "out") == ["a.jpg"]


@contextmanager
def serving(answer):
    "The host and port of a server whose reply is `answer(request)`: a status, headers and a body."

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            status, headers, body = answer(self)
            self.send_response(status)
            for name, value in {**headers, "Content-Length": len(body)}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def basic(password):
    return "Basic " + base64.b64encode(f"ann:{password}".encode()).decode()


@pytest.fixture(params=["a.jpg", "a.mkv"])
def served(request, tmp_path):
    "A source's name and its content."
    is_video = request.param == "a.mkv"
    return request.param, write_video(tmp_path / "clip.mkv", [picture()] * 2).read_bytes() if is_video else PHOTO


@pytest.mark.parametrize("spelling", ["s3cret", "s3c/r#e?:@t", quote("s3c/r#e?:@t", safe="")])
def test_credentials_work_and_are_written_nowhere(cli, tmp_path, served, spelling):
    name, content = served
    password = "s3cret" if spelling == "s3cret" else "s3c/r#e?:@t"

    def answer(request):
        if request.headers["Authorization"] != basic(password):
            return 401, {"WWW-Authenticate": 'Basic realm="camera"'}, b""
        if request.path == f"/{name}?key=t0ken":
            return 302, {"Location": f"/moved/{name}"}, b""
        return 200, {}, content

    with serving(answer) as host:
        outcome = cli("predict", f"http://ann:{spelling}@{host}/{name}?key=t0ken", "--out", "out", "--csv")
    assert images_in(tmp_path / "out") == [name]
    written = b"".join(path.read_bytes() + bytes(path) for path in (tmp_path / "out").rglob("*") if path.is_file())
    everything = written.decode("latin-1") + outcome.out + outcome.err
    assert "s3c" not in everything and "t0ken" not in everything


def test_digest_authentication():
    def md5(*parts):
        return hashlib.md5(":".join(parts).encode()).hexdigest()

    def answer(request):
        scheme, _, fields = (request.headers["Authorization"] or "").partition(" ")
        expected = md5(md5("ann", "camera", "s3cret"), "once", md5("GET", request.path))
        if scheme == "Digest" and parse_keqv_list(parse_http_list(fields))["response"] == expected:
            return 200, {}, PHOTO
        return 401, {"WWW-Authenticate": 'Digest realm="camera", nonce="once"'}, b""

    with serving(answer) as host:
        ((_, image),) = pictures(list_sources(f"http://ann:s3cret@{host}/snapshot")[0])
    assert image.size == picture().size


@pytest.mark.parametrize("challenge", ['Basic realm="camera"', 'Digest realm="camera", nonce="once"'])
def test_credentials_do_not_follow_a_redirect_to_another_server(cli, served, challenge):
    name, _ = served
    received = []

    def other_answer(request):
        received.append(request.headers["Authorization"])
        return 401, {"WWW-Authenticate": challenge}, b""

    def answer(request):
        if request.headers["Authorization"] != basic("s3cret"):
            return 401, {"WWW-Authenticate": 'Basic realm="camera"'}, b""
        return 302, {"Location": f"http://{other}/{name}"}, b""

    with serving(other_answer) as other, serving(answer) as host:
        cli("predict", f"http://ann:s3cret@{host}/{name}", status=1)
    assert set(received) == {None}


@pytest.mark.parametrize("status", [200, 401, 404, 500, None], ids=str)
@pytest.mark.parametrize(
    "form", ["http://{}/a.jpg", "http://{}/a.mp4", "http://{}", "rtsp://{}/live", "ftp://{}/a.jpg"]
)
def test_no_error_shows_a_password_or_a_query(cli, form, status):
    "The server sends something that is no picture, or refuses, or is a port on which nothing listens."
    with serving(lambda _: (status, {}, b"no picture")) as host, socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        host = host if status else f"127.0.0.1:{unused.getsockname()[1]}"
        address = form.format(f"ann:s3c ret@{host}") + "?key=t0ken&more=t0ken two"
        outcome = cli("predict", address, status=1)
        with pytest.raises(InputError) as caught:
            list(pictures(list_sources(address)[0]))
    shown = outcome.out + outcome.err + "".join(traceback.format_exception(caught.value, limit=0))
    error = caught.value
    while error := error.__context__:
        shown += repr(error) + str(error)
    assert host in outcome.err
    assert "s3c" not in shown and "t0ken" not in shown and "two" not in shown


def test_an_address_in_the_wrong_place_is_masked_too(cli, capsys):
    address = "https://ann:s3cret@example.invalid/a.json?key=t0ken"
    errors = cli("inspect", address, status=1).err
    with pytest.raises(SystemExit):
        cli("inspect", "labels.json", address)
    errors += capsys.readouterr().err
    assert errors.count("example.invalid") == 2
    assert "s3cret" not in errors and "t0ken" not in errors


@pytest.mark.parametrize("password", ["s3c@ret/more", "1234#more", "1234/s3c"])
def test_an_address_whose_host_is_unclear_is_refused(password):
    with pytest.raises(InputError, match="%40") as caught:
        list_sources(f"http://ann:{password}@127.0.0.1/a.jpg")
    assert str(caught.value).startswith("http://***@127.0.0.1/a.jpg: ")


def test_an_address_without_a_host_keeps_its_password_apart():
    address = Address.parse("http://ann:s3cret@/a.jpg")
    assert (address.url(), str(address)) == ("http:///a.jpg", "http://***@/a.jpg")


def test_a_password_in_a_cameras_path_stays_out_of_its_name():
    (source,) = list_sources("rtsp://cam.invalid/user=admin&password=s3cret&channel=1")
    assert "s3cret" not in repr(source)


@given(st.text("xyz@:/#?&=+!é", max_size=8), st.sampled_from(["cam", "cam:554", "[::1]:80"]))
def test_any_password_is_masked(ending, host):
    text = f"rtsp://ann:w{ending}@{host}/live"
    assert masked(f"{text}: timed out") == f"rtsp://***@{host}/live: timed out"
    assert "ann" not in str(Address.parse(text))


def test_ctrl_c_does_not_wait_for_a_slow_download(cli, tmp_path, served):
    name, content = served
    make(tmp_path, "first.jpg")
    released = threading.Event()
    answered = threading.Event()

    def answer(_):
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        released.wait(20)
        answered.set()
        return 200, {}, content

    with serving(answer) as host:
        outcome = cli("predict", "first.jpg", f"http://{host}/{name}", "--out", "out", status=130)
        assert not answered.is_set()
        released.set()
    assert "unfinished" in outcome.err
