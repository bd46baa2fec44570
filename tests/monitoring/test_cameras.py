import base64
import datetime
import os
import shutil
import signal
import socket
import ssl
import subprocess
import threading
import time
from contextlib import closing
from itertools import cycle, islice

import av
import networks
import numpy as np
import pytest
import trustme
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from places import HELPERS
from servers import (
    Camera,
    eventually,
    following,
    free_port,
    h264_units,
    jpeg,
    next_event,
    next_shot,
    rtp_packet,
    rtsp_server,
    running,
    showing,
    web_server,
)
from videos import decoded, fading, write_video

from edgeood.data.video.frames import upright
from edgeood.data.video.pacing import Pacer
from edgeood.monitoring.addresses import from_environment, read_address
from edgeood.monitoring.events import Event
from edgeood.monitoring.settings import SourceSettings
from edgeood.monitoring.sources import live
from edgeood.monitoring.sources.feeds import Feed
from edgeood.monitoring.sources.lag import Lag
from edgeood.monitoring.sources.network import SCHEMES
from edgeood.monitoring.sources.shots import Shot

NORMAL = networks.pictures(100)[0][:2]


@pytest.fixture(scope="module")
def h264(tmp_path_factory):
    path = tmp_path_factory.mktemp("video") / "a.h264"
    return write_video(path, fading(3, 10), "libx264", options={"g": "10", "tune": "zerolatency"})


def is_one_of(shot, path):
    return np.abs(decoded(path).astype(int) - np.array(shot.image().picture)).mean(axis=(1, 2, 3)).min() < 4


def test_a_stream_that_stalls_is_lost_and_taken_up_again():
    stalled = threading.Event()
    camera = Camera(showing(NORMAL, stalled, then_stall=True), showing(NORMAL))
    with closing(camera), following(camera.url, timeout=4) as arrivals:
        first = next_shot(arrivals)
        stalled.set()
        assert next(each for each in arrivals if isinstance(each, Event)).reason == "no frame for 4 s"
        assert next(arrivals).event == "back"
        assert next(arrivals).frame.number > first.frame.number


@pytest.mark.parametrize("fps", [None, 5])
def test_an_rtsp_stream_that_is_joined_between_key_frames_is_followed(h264, fps):
    units = h264_units(h264)
    with rtsp_server(units[7:] + units[:7]) as (port, _), following(f"rtsp://127.0.0.1:{port}/a", fps=fps) as arrivals:
        assert all(is_one_of(next_shot(arrivals), h264) for _ in range(3))


def test_a_slow_reader_gets_the_newest_frame():
    with closing(Camera(lambda _: [*NORMAL] * 30)) as camera:
        feed = Feed(SourceSettings(source=camera.url, timeout=100), threading.Event(), 2)
        feed.start()
        eventually(lambda: any(isinstance(each, Event) for each in list(feed._waiting)))
        shot, lost = feed.take()
        feed.stop()
    assert (shot.frame.number, lost.event) == (59, "lost")


def test_rtp_takes_an_sdp_file_and_says_so(h264, tmp_path):
    port, done = free_port() // 2 * 2, threading.Event()

    def send():
        with socket.socket(type=socket.SOCK_DGRAM) as sender:
            for number, unit in enumerate(cycle(h264_units(h264))):
                sender.sendto(rtp_packet(number, unit), ("127.0.0.1", port))
                if done.wait(0.01):
                    return

    session = f"v=0\ns=-\nc=IN IP4 127.0.0.1\nt=0 0\nm=video {port} RTP/AVP 96\na=rtpmap:96 H264/90000\n"
    (tmp_path / "a.sdp").write_text(session)
    threading.Thread(target=send, daemon=True).start()
    try:
        with following(f"rtp://127.0.0.1:{port}", timeout=3) as arrivals:
            assert "give the sender's .sdp file" in next(arrivals).reason
        with following(tmp_path / "a.sdp") as arrivals:
            assert is_one_of(next_shot(arrivals), h264)
    finally:
        done.set()


def test_a_streams_playlist_gets_no_local_file(tmp_path):
    segment = write_video(tmp_path / "a.ts", networks.outliers(50), "libx264")
    playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\nfile://{segment}\n#EXT-X-ENDLIST\n".encode()
    with web_server(lambda *_: (200, playlist)) as port, following(f"http://127.0.0.1:{port}/a.m3u8") as arrivals:
        assert next(arrivals).event == "lost"


@pytest.mark.parametrize(
    ("url", "name"),
    [
        ("RTSP://admin:p@ss@camera:554/live", "rtsp://camera:554"),
        ("rtsp://admin:pa/ss@camera/live", "rtsp://camera"),
        ("rtsp://admin:12#3@camera/live", "rtsp://camera"),
        ("rtsp://admin:12/3@camera/live", "rtsp://..."),
        ("https://camera?token=a@b", "https://..."),
        ("rtmp://camera/app/key", "rtmp://camera"),
        ("rtsp://a:b@[::1]:554/live", "rtsp://[::1]:554"),
    ],
)
def test_a_url_is_named_by_its_host_alone(url, name):
    assert read_address(url, "It", SCHEMES).name == name


@pytest.mark.parametrize(("typed", "password"), [("a#b?c/d@e", "a#b?c/d@e"), ("a%23b", "a#b"), ("${SECRET}", "%41/@#")])
def test_a_password_reaches_the_camera_as_it_is_meant(monkeypatch, typed, password):
    monkeypatch.setenv("SECRET", password)
    wanted = f"Basic {base64.b64encode(f'me:{password}'.encode()).decode()}"

    def respond(request, _):
        return (200, jpeg(NORMAL[0])) if request.headers["Authorization"] == wanted else (401, b"")

    with web_server(respond) as port, following(f"http://me:{typed}@127.0.0.1:{port}/a.jpg") as arrivals:
        assert isinstance(next(arrivals), Shot)


def test_a_whole_url_may_come_from_the_environment(monkeypatch):
    monkeypatch.setenv("URL", "rtsp://a:b@c/d")
    assert from_environment("${URL}") == "rtsp://a:b@c/d"


def own_certificate(path):
    """As a camera makes one: self-signed, and for a name that is not its address."""
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=camera-1234")
    now, day = datetime.datetime.now(datetime.timezone.utc), datetime.timedelta(1)
    made = x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), now - day, now + day)
    pem = serialization.Encoding.PEM
    path.write_bytes(made.sign(key, hashes.SHA256()).public_bytes(pem))
    secret = path.with_suffix(".key")
    secret.write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
    (context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(path, secret)
    return context


@pytest.fixture(params=["https", "rtsps"])
def first_arrival(request, h264):
    def connect(tls, **options):
        is_web = request.param == "https"
        server = web_server(lambda *_: (200, jpeg(NORMAL[0])), tls) if is_web else rtsp_server(h264_units(h264), tls)
        with (
            server as found,
            following(f"{request.param}://127.0.0.1:{found if is_web else found[0]}/a", **options) as arrivals,
        ):
            return next(arrivals)

    return connect


def test_a_cameras_own_certificate_is_trusted_only_if_it_is_named(first_arrival, tmp_path):
    camera, _ = own_certificate(tmp_path / "camera.pem"), own_certificate(tmp_path / "other.pem")
    assert "--certificate" in first_arrival(camera).reason
    assert "not trusted" in first_arrival(camera, certificate=str(tmp_path / "other.pem")).reason
    assert isinstance(first_arrival(camera, certificate=str(tmp_path / "camera.pem")), Shot)


@pytest.mark.parametrize("is_the_systems", [False, True])
def test_an_authority_vouches_for_the_named_host_alone(first_arrival, tmp_path, monkeypatch, is_the_systems):
    (authority := trustme.CA()).cert_pem.write_to_path(path := str(tmp_path / "authority.pem"))
    options = {} if is_the_systems else {"certificate": path}
    monkeypatch.setenv("SSL_CERT_FILE" if is_the_systems else "UNUSED", path)
    for host, is_trusted in [("127.0.0.1", True), ("other.example", False)]:
        authority.issue_cert(host).configure_cert(tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
        assert isinstance(first_arrival(tls, **options), Shot) == is_trusted


@pytest.mark.parametrize(("key_interval", "most_decoded"), [(10, 0.06), (25, 0.05), (50, 0.6), (250, 1)])
def test_pacing_gives_true_pictures_at_its_rate_and_decodes_few_others(tmp_path, key_interval, most_decoded):
    options = {"g": str(key_interval), "sc_threshold": "0"}
    path = write_video(tmp_path / "a.mp4", fading(25, 10), "libx264", options=options)
    whole, given, work = decoded(path), [], 0
    with av.open(str(path)) as file:
        pacer = Pacer(file.streams.video[0].codec_context, 1.0)
        for number, packet in enumerate(islice(file.demux(), len(whole))):
            frames = pacer.decode(packet, number / 25)
            work, given = work + len(frames), given + frames[-1:]
    assert 9 <= len(given) <= 11
    assert work <= most_decoded * len(whole)
    for frame in given:
        np.testing.assert_array_equal(frame.to_ndarray(format="rgb24"), whole[round(25 * frame.time)])


def test_lag_follows_a_delay_and_not_a_clock_that_drifts_or_starts_again():
    lag = Lag()
    assert max(lag.add(0.999 * second, 50 + second, had_to_wait=True) for second in range(10_000)) < 0.01
    assert lag.add(0, 10_050, had_to_wait=True) == 0
    assert lag.add(1, 10_054, had_to_wait=True) == pytest.approx(3, abs=0.05)
    clockless = Lag()
    found = [clockless.add(None, 9 + second, had_to_wait=second == 3) for second in range(5)]
    assert found == [0, 1, 2, 0, 1]


@pytest.mark.sweep
def test_a_stream_that_falls_behind_is_reported_and_caught_up_with(h264):
    with (
        rtsp_server(h264_units(h264), ticks=1800) as (port, plays),
        following(f"rtsp://127.0.0.1:{port}/a") as arrivals,
    ):
        *_, first = (next_shot(arrivals) for _ in range(10))
        time.sleep(live._BEHIND + 1)
        assert next(each for each in arrivals if isinstance(each, Event)).event == "behind"
        later = next(each for each in arrivals if time.monotonic() - each.taken < live._CAUGHT_UP)
    assert (later.frame.number > first.frame.number + 30, len(plays)) == (True, 1)


@pytest.mark.sweep
def test_a_stream_that_stays_behind_is_opened_again_and_not_lost(h264, monkeypatch):
    monkeypatch.setattr(live, "_BEHIND", 0.6)
    with (
        rtsp_server(h264_units(h264), ticks=90) as (port, plays),
        following(f"rtsp://127.0.0.1:{port}/a", timeout=3) as arrivals,
    ):
        events = []
        while len(plays) < 2:
            events += [each.event for each in [next(arrivals)] if isinstance(each, Event)]
    assert events == ["behind"]


@pytest.mark.parametrize("tag", ["colorspace", "color_trc", "color_primaries"])
def test_no_colour_tag_keeps_a_frame_from_being_read(tag):
    for value in range(1, 24):
        frame = av.VideoFrame.from_ndarray(np.full((24, 16), 128, np.uint8), "yuv420p")
        setattr(frame, tag, value)
        np.testing.assert_allclose(np.array(upright(frame)), (128 - 16) * 255 / 219, atol=1)


@pytest.fixture
def stand_in_camera(tmp_path):
    """The folder that steers it, and the environment in which /dev/zero is that stand-in."""
    if not shutil.which("cc"):
        pytest.skip("the stand-in for a camera needs a C compiler")
    source, library = HELPERS / "v4l2_stand_in.c", tmp_path / "stand_in.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source, "-ldl"], check=True)
    (tmp_path / "frame.mjpg").write_bytes(jpeg(np.full((48, 64, 3), 8, np.uint8)))
    (tmp_path / "frame.yuyv").write_bytes(bytes([22, 128]) * 32 * 24)
    return tmp_path, os.environ | {"LD_PRELOAD": str(library), "STAND_IN": str(tmp_path)}


@pytest.mark.sweep
@pytest.mark.parametrize("mishap", ["unplugged", "stalled"])
def test_a_stand_in_usb_camera_is_let_go_and_taken_up_again(bundle, stand_in_camera, mishap):
    (folder, env), asked = stand_in_camera, ["--camera-format", "yuyv422", "--camera-size", 24, 32, "--camera-rate", 15]
    with running("watch", bundle, "/dev/zero", *asked, "--timeout", 3, "--json", env=env) as (process, line):
        for _ in range(2):
            next_event(line, "start")
            (folder / mishap).touch()
            next_event(line, "lost")
            (folder / mishap).unlink()
            next_event(line, "back")
        process.send_signal(signal.SIGTERM)
        assert process.wait() == 0
    assert (folder / "log").read_text().splitlines()[:4] == ["rate 15", "on YUYV 32x24", "off", "rate 15"]


def test_a_stand_in_usb_camera_keeps_its_format_and_a_wrong_size_is_named(export, cnn, photos, stand_in_camera):
    (folder, env), bundle = stand_in_camera, export(cnn, photos, frame=(100, 200), **networks.HALF)
    with running("watch", bundle, "/dev/zero", "--json", "--timeout", 100, env=env) as (process, line):
        next_event(line, "start")
        process.send_signal(signal.SIGTERM)
        assert "gives frames of 48 x 64, and its bundle is for 100 x 200" in process.stderr.read()
    assert (folder / "log").read_text().splitlines()[0] == "on MJPG 64x48"


def test_a_stand_in_usb_camera_is_asked_for_the_bundles_frames(export, cnn, photos, stand_in_camera):
    (folder, env), bundle = stand_in_camera, export(cnn, photos, frame=(24, 32), **networks.HALF)
    with running("watch", bundle, "/dev/zero", "--timeout", 100, env=env):
        assert eventually(lambda: (folder / "log").exists() and (folder / "log").read_text()) == "on MJPG 32x24\n"
