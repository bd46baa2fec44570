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
from itertools import cycle

import numpy as np
import pytest
from networks import pictures, strangers
from PIL import Image
from videos import decoded, fading, write_video

import edgeood
from edgeood.data import live
from edgeood.data.footage import in_batches
from edgeood.data.video import Frame

NORMAL, STRANGE = pictures(100)[0][:2], strangers(300)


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
def running(*words):
    """The process, and a function that waits for its next line."""
    with subprocess.Popen(
        [sys.executable, "-m", "edgeood", *map(str, words)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        lines = queue.Queue()
        threading.Thread(target=lambda: list(map(lines.put, process.stdout)), daemon=True).start()
        try:
            yield process, lambda: lines.get(timeout=120)
        finally:
            process.kill()


def test_a_file_is_read_whole_and_prints_an_event_an_episode(bundle, tmp_path, command):
    path = write_video(tmp_path / "a.mkv", np.repeat([NORMAL[0], STRANGE[0]] * 2, [10, 20, 30, 10], 0))
    events = list(map(json.loads, command("watch", bundle, path, "--every", 2, "--json").stdout.splitlines()))
    assert [(each["event"], each["frame"], each["time"], each["frames"]) for each in events] == [
        ("start", 10, 0.4, 3),
        ("end", 28, 1.12, 10),
        ("start", 60, 2.4, 3),
        ("end", 68, 2.72, 5),
    ]
    done = command("watch", bundle, path, "--end-after", 31)
    start, end = done.stdout.splitlines()
    assert start.split()[:5] == ["0.40", "s", "start", "frame", "10:"]
    assert f"30 flagged in 2.36 s, {events[0]['reason']}" in end
    assert "30 of 70 frames flagged" in done.stderr


def test_a_drift_is_printed(bundle, tmp_path, command):
    inverted = 255 - pictures(300)[0] // 2 * np.uint8([2, 0, 1])
    printed = command("watch", bundle, write_video(tmp_path / "a.mkv", inverted)).stdout
    assert "scenes were flagged, and up to" in printed


def test_saved_frames_are_exact_and_bounded(bundle, tmp_path, command):
    path = write_video(tmp_path / "a.mkv", [*STRANGE, *[NORMAL[0]] * 10, *STRANGE[:100]])
    done = command("watch", bundle, path, "--save-flagged", tmp_path / "kept", "--save-at-most", 12)
    saved = sorted((tmp_path / "kept").iterdir())
    numbers = [int(each.stem[2:]) for each in saved]
    assert (sum(number < 300 for number in numbers), len(numbers)) == (10, 12)
    np.testing.assert_array_equal(Image.open(saved[1]), STRANGE[numbers[1]])
    assert done.stderr.count("is full") == 1


def test_a_file_that_is_cut_short_is_reported(bundle, tmp_path, command):
    path = write_video(tmp_path / "a.mkv", STRANGE[:60])
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    done = command("watch", bundle, path)
    assert (done.exit_code, done.stdout.splitlines()[-1].split()[2]) == (1, "end")
    assert "cut short" in done.stdout


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_stream_that_drops_is_taken_up_again_and_a_signal_ends_the_watch(bundle, stop):
    dropped, printed = threading.Event(), []
    camera = Camera(showing(STRANGE, dropped), None, showing(STRANGE))
    with closing(camera), running("watch", bundle, camera.url, "--json", "--timeout", 100) as (process, line):

        def expect(*kinds):
            printed.extend(line() for _ in kinds)
            assert tuple(json.loads(each)["event"] for each in printed[-len(kinds) :]) == kinds

        expect("start")
        dropped.set()
        expect("end", "lost", "back", "start")
        process.send_signal(stop)
        expect("end")
        everything = "".join(printed) + process.stderr.read()
        assert process.wait() == 0
    assert f"Watching http://{camera.host} on" in everything
    assert not any(secret in everything for secret in ("hunter2", "sesame", "abracadabra", "Traceback"))
    assert "GET /sesame?token=abracadabra" in camera.requests[0]


def test_a_stream_that_stalls_is_lost_and_taken_up_again():
    stalled = threading.Event()
    camera = Camera(showing(NORMAL, stalled, then_stall=True), showing(STRANGE))
    with closing(camera), closing(live.follow(live.live_source(camera.url), 1, timeout=4)) as arrivals:
        first = next(arrivals)
        stalled.set()
        assert next(each for each in arrivals if isinstance(each, live.Lost)).reason == "no frame for 4 s"
        assert next(arrivals).number > first.number


def serve_rtsp(listener, units):
    """H.264 over the connection itself, one unit a packet, round and round."""
    session = "v=0\r\ns=-\r\nt=0 0\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\na=control:video\r\n"
    with suppress(OSError), listener.accept()[0] as client:
        while request := client.recv(4096).decode():
            body, order = session * request.startswith("DESCRIBE"), re.search(r"CSeq: \d+", request)[0]
            fields = f"{order}\r\nSession: 1\r\nTransport: RTP/AVP/TCP;unicast;interleaved=0-1"
            client.sendall(f"RTSP/1.0 200 OK\r\n{fields}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
            for number, unit in enumerate(cycle(units) if request.startswith("PLAY") else ()):
                client.sendall(
                    struct.pack(">cBHBBHII", b"$", 0, 12 + len(unit), 128, 96, number, 3600 * number, 1) + unit
                )
                time.sleep(0.01)


def test_an_rtsp_stream_that_is_joined_between_key_frames_is_followed(tmp_path):
    path = write_video(tmp_path / "a.h264", fading(3, 10), "libx264", options={"g": "10", "tune": "zerolatency"})
    units = [each.rstrip(b"\0") for each in path.read_bytes().split(b"\0\0\1")[1:]]
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve_rtsp, args=(listener, units[7:] + units[:7]), daemon=True).start()
        source = live.live_source(f"rtsp://127.0.0.1:{listener.getsockname()[1]}/live")
        with closing(live.follow(source, 1, 100)) as frames:
            seen = np.array(next(frames).picture)
    assert np.abs(decoded(path).astype(int) - seen).mean(axis=(1, 2, 3)).min() < 4


def test_a_slow_reader_gets_the_newest_frame(monkeypatch):
    connections, connect = [], live._Connection
    monkeypatch.setattr(live, "_Connection", lambda *given: connections.append(connect(*given)) or connections[-1])
    with (
        closing(Camera(showing(NORMAL))) as camera,
        closing(live.follow(live.live_source(camera.url), 1, 100)) as frames,
    ):
        first = next(frames)
        while connections[0].count <= first.number + 30:
            time.sleep(0.05)
        assert next(frames).number >= first.number + 30


def test_a_source_that_was_never_there_is_an_error_with_no_secret(bundle, command):
    with closing(Camera(None)) as camera:
        for words in [(bundle, camera.url), (camera.url, bundle), (bundle, camera.url.replace("://", ":/"))]:
            done = command("watch", *words)
            assert (done.exit_code, done.stderr.count("Error:")) == (1, 1)
            assert not any(secret in done.output for secret in ("hunter2", "sesame", "abracadabra"))
    assert "scheme cannot be 'file'" in command("watch", bundle, "file:///a.mp4").stderr
    assert "/dev/video977 does not exist" in command("watch", bundle, 977).stderr


@pytest.mark.parametrize(
    ("url", "name"),
    [
        ("RTSP://admin:p@ss@camera:554/live", "rtsp://camera:554"),
        ("rtsp://admin:pa/ss@camera/live", "rtsp://..."),
        ("https://camera?token=a@b", "https://..."),
        ("rtmp://camera/app/key", "rtmp://camera"),
    ],
)
def test_a_url_is_named_by_its_host_alone(url, name):
    assert live.live_source(url).name == name


def test_a_streams_playlist_gets_no_local_file(tmp_path):
    segment = write_video(tmp_path / "a.ts", STRANGE[:50], "libx264")
    playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\nfile://{segment}\n#EXT-X-ENDLIST\n"

    def serve():
        with listener.accept()[0] as client:
            client.recv(4096)
            client.sendall(f"HTTP/1.0 200 OK\r\nContent-Length: {len(playlist)}\r\n\r\n{playlist}".encode())

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        source = live.live_source(f"http://127.0.0.1:{listener.getsockname()[1]}/a.m3u8")
        with pytest.raises(edgeood.EdgeoodError, match="Cannot read"):
            next(live.follow(source, 1, 100))


def test_a_recording_has_the_pixels_that_a_watch_sees_and_replaces_nothing(tmp_path, command):
    with closing(Camera(*[showing(NORMAL[:1])] * 2)) as camera:
        words = ["record", camera.url, "-o", tmp_path / "a.mkv", "--every", 2, "--count", 5, "--timeout", 100]
        assert "Wrote 5 frames" in command(*words).stdout
        assert "would be replaced" in command(*words).stderr
        with closing(live.follow(live.live_source(camera.url), 1, 100)) as frames:
            seen = np.array(next(frames).picture)
    np.testing.assert_array_equal(decoded(tmp_path / "a.mkv"), [seen] * 5)
    np.testing.assert_allclose(seen.astype(int), NORMAL[0], atol=5)


def test_an_interrupted_recording_keeps_its_frames(tmp_path, command, monkeypatch):
    def interrupted(*_):
        yield from (Frame("", number, number / 3, picture=Image.fromarray(STRANGE[number])) for number in range(4))
        raise KeyboardInterrupt

    monkeypatch.setattr(live, "follow", interrupted)
    assert command("record", "http://127.0.0.1:1", "-o", tmp_path / "a.mkv").exit_code == 0
    frames = next(in_batches(str(tmp_path / "a.mkv"), 1))
    np.testing.assert_array_equal([np.array(each.picture) for each in frames], STRANGE[:4])
    assert [each.time for each in frames] == [0, 0.333, 0.667, 1]
