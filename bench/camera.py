"A camera on the loopback address, for the benchmark and the tests. It speaks RTSP, and Motion JPEG over HTTP."

import io
import itertools
import re
import socketserver
import struct
import threading
import time
from contextlib import contextmanager, suppress
from fractions import Fraction

import av
from PIL import Image

BITS = 16
CELL = 6  # pixels
RTP_RATE = 90_000
DESCRIPTION = "v=0\r\ns=camera\r\nt=0 0\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\na=control:video\r\n"


def stamped(image, number):
    "`image` with `number` in black and white cells along its top."
    image = image.copy()
    for bit in range(BITS):
        image.paste("white" if number >> bit & 1 else "black", (bit * CELL, 0, (bit + 1) * CELL, CELL))
    return image


def stamp_of(image):
    cells = image.convert("L").resize((BITS, 1), Image.Resampling.BOX, (0, 0, BITS * CELL, CELL))
    return sum((cells.getpixel((bit, 0)) > 127) << bit for bit in range(BITS))


class _Connection(socketserver.StreamRequestHandler):
    def handle(self):
        with suppress(OSError):
            while request := self.read_request():
                self.server.requests.append(request)
                if request.startswith("GET"):
                    return self.send_jpegs()
                self.answer(request)
                if request.startswith("PLAY"):
                    return self.send_rtp()

    def read_request(self):
        return b"".join(itertools.takewhile(bytes.strip, self.rfile)).decode()

    def answer(self, request):
        body = DESCRIPTION if request.startswith("DESCRIBE") else ""
        sequence = re.search(r"CSeq: \d+", request)[0]
        headers = [sequence, "Session: 1", "Transport: RTP/AVP/TCP;interleaved=0-1", f"Content-Length: {len(body)}"]
        self.wfile.write("\r\n".join(["RTSP/1.0 200 OK", *headers, "", body]).encode())

    def send_jpegs(self):
        self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: multipart/x-mixed-replace; boundary=frame\r\n\r\n")
        for _, image in self.server.frames():
            image.save(file := io.BytesIO(), "JPEG")
            header = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % file.tell()
            self.wfile.write(header + file.getvalue() + b"\r\n")

    def send_rtp(self):
        "Each NAL unit is one packet, and the last of a frame has the marker bit."
        encoder = av.CodecContext.create("libx264", "w")
        encoder.width, encoder.height = self.server.picture(0).size
        encoder.pix_fmt = "yuv420p"
        encoder.time_base = Fraction(1, self.server.rate)
        encoder.options = {"preset": "ultrafast", "tune": "zerolatency", "x264-params": "slice-max-size=1400"}
        sequence = itertools.count()
        for number, image in self.server.frames():
            frame = av.VideoFrame.from_image(image)
            frame.pts = number
            _, *units = re.split(b"\0?\0\0\1", b"".join(map(bytes, encoder.encode(frame))))
            ticks = number * RTP_RATE // self.server.rate
            for count, unit in enumerate(units, 1):
                kind = 96 | (count == len(units)) << 7
                header = struct.pack(">BBHII", 0x80, kind, next(sequence) % 2**16, ticks, 1)
                self.wfile.write(struct.pack(">cBH", b"$", 0, len(header + unit)) + header + unit)


class Camera(socketserver.ThreadingTCPServer):
    "Shows `picture(number)`, stamped with its number, `rate` times a second, whether or not anyone is watching."

    daemon_threads = True

    def __init__(self, picture, rate):
        super().__init__(("127.0.0.1", 0), _Connection)
        self.picture = picture
        self.rate = rate
        self.host = f"127.0.0.1:{self.server_address[1]}"
        self.requests = []
        self.sent = 0  # the number of the latest frame that went out
        self.started = time.monotonic()
        self.breaks = 0
        self.back_at = self.started

    def verify_request(self, *_):
        return time.monotonic() >= self.back_at

    def frames(self):
        breaks = self.breaks
        for number in itertools.count(int(self.age_of(0) * self.rate)):
            time.sleep(max(-self.age_of(number), 0))
            if self.breaks != breaks:
                return
            yield number, stamped(self.picture(number), number)
            self.sent = number

    def age_of(self, number):
        "The seconds since frame `number` was taken."
        return time.monotonic() - self.started - number / self.rate

    def hang_up(self, seconds=0):
        "End all connections, and refuse new ones for a while."
        self.back_at = time.monotonic() + seconds
        self.breaks += 1


@contextmanager
def running_camera(picture, rate=25):
    with Camera(picture, rate) as camera:
        threading.Thread(target=camera.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield camera
        finally:
            camera.hang_up()
            camera.shutdown()
