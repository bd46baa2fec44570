"""Cameras and receivers on loopback, and ways to watch them."""

import io
import json
import queue
import re
import signal
import socket
import struct
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import cycle

from PIL import Image

from edgeood.monitoring.settings import SourceSettings
from edgeood.monitoring.sources.feeds import open_source
from edgeood.monitoring.sources.live import Follower
from edgeood.monitoring.sources.shots import Shot

PATIENCE = 120  # seconds


class Camera:
    """A multipart HTTP stream on loopback. Each client gets the next of `visits`, a function that yields frames."""

    def __init__(self, *visits):
        self._listener, self.closed = socket.create_server(("127.0.0.1", 0)), threading.Event()
        self.host = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.url, self.requests = f"http://admin:hunter2@{self.host}/sesame?token=abracadabra", []
        threading.Thread(target=self._accept, args=(visits,), daemon=True).start()

    def close(self):
        self.closed.set()
        self._listener.close()

    def _accept(self, visits):
        with suppress(OSError):
            for visit in visits:
                threading.Thread(target=self._serve, args=(self._listener.accept()[0], visit), daemon=True).start()

    def _serve(self, client, visit):
        with client, suppress(OSError):
            self.requests.append(client.recv(4096).decode())
            if visit is None:
                client.sendall(b"HTTP/1.0 403 Forbidden\r\n\r\n")
                return
            client.sendall(b"HTTP/1.0 200 OK\r\nContent-Type: multipart/x-mixed-replace; boundary=cut\r\n\r\n")
            for frame in visit(self):
                client.sendall(part(frame))


def jpeg(frame):
    Image.fromarray(frame).save(content := io.BytesIO(), "JPEG", quality=100, subsampling=0)
    return content.getvalue()


def part(frame):
    content = jpeg(frame)
    return b"--cut\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%s\r\n" % (len(content), content)


def showing(frames, until=None, *, then_stall=False):
    def visit(camera):
        for frame in cycle(frames):
            if camera.closed.wait(0.01) or (until and until.is_set()):
                break
            yield frame
        if then_stall:
            camera.closed.wait()

    return visit


@contextmanager
def running(*words, env=None):
    """The process, and a function that waits for its next line."""
    with subprocess.Popen(
        [sys.executable, "-m", "edgeood", *map(str, words)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=env,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        lines = queue.Queue()
        threading.Thread(target=lambda: list(map(lines.put, process.stdout)), daemon=True).start()
        try:
            yield process, lambda: lines.get(timeout=PATIENCE)
        finally:
            process.kill()


def next_event(line, *kinds, **fields):
    """Passes over the others."""
    while True:
        event = json.loads(line())
        if event["event"] in kinds and fields.items() <= event.items():
            return event


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def following(source, **options):
    """Its shots and events, read in this thread."""
    settings = SourceSettings(source=str(source), **{"timeout": 100} | options)
    return closing(iter(Follower(open_source(settings), settings, 1, threading.Event())))


def next_shot(arrivals):
    return next(each for each in arrivals if isinstance(each, Shot))


@contextmanager
def web_server(respond, tls=None):
    """`respond` gets the request and its body, and gives a status and content. This gives the port."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, content = respond(self, self.rfile.read(int(self.headers.get("Content-Length", 0))))
            self.send_response(status)
            self.send_header("Content-Length", str(len(content)))
            self.send_header("WWW-Authenticate", 'Basic realm="camera"')
            self.end_headers()
            self.wfile.write(content)

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.handle_error = lambda *_: None
        server.socket = tls.wrap_socket(server.socket, server_side=True) if tls else server.socket
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


def h264_units(path):
    return [each.rstrip(b"\0") for each in path.read_bytes().split(b"\0\0\1")[1:]]


def rtp_packet(number, unit, ticks=3600):
    return struct.pack(">BBHII", 128, 96, number % 65536, ticks * number, 1) + unit


@contextmanager
def rtsp_server(units, tls=None, ticks=3600):
    """H.264 over the connection itself, one unit a packet, round and round. It gives the port, and the plays."""
    session = "v=0\r\ns=-\r\nt=0 0\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\na=control:video\r\n"
    plays = []

    def serve(plain):
        with suppress(OSError), plain, tls.wrap_socket(plain, server_side=True) if tls else plain as client:
            while request := client.recv(4096).decode():
                body, order = session * request.startswith("DESCRIBE"), re.search(r"CSeq: \d+", request)[0]
                fields = f"{order}\r\nSession: 1\r\nTransport: RTP/AVP/TCP;unicast;interleaved=0-1"
                client.sendall(f"RTSP/1.0 200 OK\r\n{fields}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
                plays.extend([request] * request.startswith("PLAY"))
                for number, unit in enumerate(cycle(units) if request.startswith("PLAY") else ()):
                    packet = rtp_packet(number, unit, ticks)
                    client.sendall(struct.pack(">cBH", b"$", 0, len(packet)) + packet)
                    time.sleep(0.01)

    def accept():
        with suppress(OSError):
            while True:
                threading.Thread(target=serve, args=(listener.accept()[0],), daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield listener.getsockname()[1], plays
