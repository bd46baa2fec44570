import io
import json
import shutil
import signal
import threading
from contextlib import ExitStack, closing

import numpy as np
import pytest
from networks import outliers, pictures
from PIL import Image
from servers import Camera, following, jpeg, next_event, next_shot, running, showing, web_server
from videos import decoded, write_video

import edgeood
from edgeood.data.datasets.footage import in_batches
from edgeood.data.video.frames import Frame
from edgeood.monitoring import recording
from edgeood.monitoring.fleet import Fleet
from edgeood.monitoring.settings import watch_settings

NORMAL, STRANGE = pictures(100)[0][:2], outliers(300)
COVERED = np.random.default_rng(0).integers(6, 10, (50, *NORMAL.shape[1:]), np.uint8)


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


def test_a_source_that_was_never_there_is_an_error_with_no_secret(bundle, command):
    with closing(Camera(None)) as camera:
        for words in [(bundle, camera.url), (camera.url, bundle), (bundle, camera.url.replace("://", ":/"))]:
            done = command("watch", *words)
            assert (done.exit_code, done.stderr.count("Error:")) == (1, 1)
            assert not any(secret in done.output for secret in ("hunter2", "sesame", "abracadabra"))
    assert "scheme cannot be 'file'" in command("watch", bundle, "file:///a.mp4").stderr
    assert "Cannot read /dev/video977: No such file" in command("watch", bundle, 977).stderr


def test_a_recording_has_the_pixels_that_a_watch_sees_and_replaces_nothing(tmp_path, command):
    with closing(Camera(*[showing(NORMAL[:1])] * 2)) as camera:
        words = ["record", camera.url, "-o", tmp_path / "a.mkv", "--every", 2, "--count", 5, "--timeout", 100]
        assert "Wrote 5 frames" in command(*words).stdout
        assert "would be replaced" in command(*words).stderr
        with following(camera.url) as arrivals:
            seen = np.array(next_shot(arrivals).image().picture)
    np.testing.assert_array_equal(decoded(tmp_path / "a.mkv"), [seen] * 5)
    np.testing.assert_allclose(seen.astype(int), NORMAL[0], atol=5)


def test_an_interrupted_recording_keeps_its_frames(tmp_path, command, monkeypatch):
    def interrupted(*_):
        yield from (Frame("", number, number / 3, picture=Image.fromarray(STRANGE[number])) for number in range(4))
        raise KeyboardInterrupt

    monkeypatch.setattr(recording, "live_frames", interrupted)
    assert command("record", "http://127.0.0.1:1", "-o", tmp_path / "a.mkv").exit_code == 0
    frames = next(in_batches(str(tmp_path / "a.mkv"), 1))
    np.testing.assert_array_equal([np.array(each.picture) for each in frames], STRANGE[:4])
    assert [each.time for each in frames] == [0, 0.333, 0.667, 1]


def events_of(done):
    assert done.exit_code == 0, done.output
    return list(map(json.loads, done.stdout.splitlines()))


def test_several_sources_keep_their_events_and_saved_frames_apart(bundle, tmp_path, command):
    first = write_video(tmp_path / "a.mkv", [*[NORMAL[0]] * 20, *COVERED[:5]])
    second = write_video(tmp_path / "b.mkv", COVERED)
    events = events_of(command("watch", bundle, first, second, second, "--json", "--save-flagged", tmp_path / "kept"))
    assert sorted((each["camera"], each["frame"], each["cause"]) for each in events if each["event"] == "end") == [
        (str(first), 24, "covered"),
        (str(second), 49, "covered"),
        (f"{second}-2", 49, "covered"),
    ]
    assert sorted(len(list(each.iterdir())) for each in (tmp_path / "kept").iterdir()) == [1, 2, 2]


def test_an_episodes_length_in_seconds_holds_at_any_rate(bundle, tmp_path, command):
    frames = [*COVERED[:20], *[NORMAL[0]] * 30, *COVERED, *COVERED]  # for 0.8 s, and then for 4 s from 2 s on
    path = write_video(tmp_path / "a.mov", frames, "png")
    for rate in ([], ["--every", 5], ["--fps", 2]):
        start, _ = events_of(command("watch", bundle, path, "--after", 1, "--json", *rate))
        assert (start["time"], start["seconds"]) == pytest.approx((2.2, 1), abs=0.3)
    assert "either in seconds" in command("watch", bundle, path, "--after", 1, "--end-after", 2).stderr


def test_a_folder_of_snapshots_is_replayed_in_order(bundle, tmp_path, command):
    for number, frame in enumerate([*[NORMAL[0], NORMAL[1]] * 4, *COVERED[:4]]):
        Image.fromarray(frame).save(tmp_path / f"shot{number}.png")
    start, end = events_of(command("watch", bundle, tmp_path, "--fps", 0.1, "--json"))
    assert (start["path"], start["time"], end["frames"]) == (str(tmp_path / "shot8.png"), 80, 4)
    (tmp_path / "shot3.png").write_bytes(b"cut")
    done = command("watch", bundle, tmp_path)
    assert (done.exit_code, "shot3.png: not an image" in done.stdout, " start " in done.stdout) == (1, True, True)


def test_a_snapshot_url_is_polled_and_its_covered_lens_is_an_episode(bundle):
    replies = iter([(200, NORMAL[0]), (200, NORMAL[1]), (503, NORMAL[0]), *((200, each) for each in COVERED)])

    def respond(*_):
        status, frame = next(replies)
        return status, jpeg(frame)

    with web_server(respond) as port:
        words = "watch", bundle, f"http://127.0.0.1:{port}/a%20d.jpg", "--fps", 10, "--timeout", 100, "--json"
        with running(*words) as (_, line):
            first = json.loads(line())
    assert (first["event"], first["cause"]) == ("start", "covered")


def test_one_picture_is_frozen_and_a_quiet_scene_is_not(bundle, tmp_path, command):
    still = np.repeat(NORMAL[:1], 200, 0)
    quiet = (still + np.random.default_rng(0).normal(0, 1, still.shape)).round().clip(0, 255).astype(np.uint8)
    causes = []
    for frames in (still, quiet):
        path = write_video(tmp_path / "a.mp4", frames, "libx264", options={"g": "25", "qp": "18"})
        events = events_of(command("watch", bundle, path, "--frozen-after", 3, "--health-only", "--json"))
        causes.append([each["cause"] for each in events if each["event"] == "end"])
    assert "frozen" in causes[0]
    assert "frozen" not in causes[1]


def test_a_camera_that_is_down_at_the_start_is_an_event_beside_others(bundle):
    late, well = Camera(None, showing(COVERED)), Camera(showing(NORMAL))
    words = "watch", bundle, well.url, late.url, 977, "--json", "--timeout", 100
    with closing(late), closing(well), running(*words) as (_, line):
        seen = [next_event(line, "lost", "back", "start") for _ in range(4)]
    by_camera = {
        name: [each["event"] for each in seen if each["camera"] == name] for name in {each["camera"] for each in seen}
    }
    assert by_camera == {f"http://{late.host}": ["lost", "back", "start"], "/dev/video977": ["lost"]}


def test_every_camera_gets_its_turn_and_they_share_batches(bundle, tmp_path, monkeypatch):
    sizes, run = [], edgeood.Detector._run
    monkeypatch.setattr(edgeood.Detector, "_run", lambda *given: sizes.append(len(given[1])) or run(*given))
    with ExitStack() as stack:
        cameras = [stack.enter_context(closing(Camera(showing(NORMAL)))) for _ in range(3)]
        fleet = Fleet(
            watch_settings([{"source": each.url} for each in cameras], {"bundle": str(bundle), "timeout": 100})
        )
        for _ in stack.enter_context(closing(fleet.rounds())):
            threading.Event().wait(0.05)  # a network that cannot keep up
            if min(counts := [each.state.frames for each in fleet.cameras]) >= 10:
                break
    assert max(sizes) == 3
    assert max(counts) < 2 * min(counts)


@pytest.mark.sweep
def test_an_updated_bundle_is_taken_up_and_a_broken_one_is_not(bundle, tmp_path):
    own, seen = (
        shutil.copytree(bundle, tmp_path / "out"),
        [np.asarray(Image.open(io.BytesIO(jpeg(each)))) for each in NORMAL],
    )
    content = (own / "model.onnx").read_bytes()
    camera = Camera(showing(NORMAL))
    with closing(camera), running("watch", own, camera.url, 977, "--json", "--timeout", 100) as (_, line):
        next_event(line, "lost")
        (own / "model.onnx").write_bytes(content[: len(content) // 2])
        assert next_event(line, "reload_failed", "reloaded", "start")["event"] == "reload_failed"
        (own / "model.onnx").write_bytes(content)
        edgeood.update(own, reject=np.array(seen) ^ 1, runtime="cpu")
        next_event(line, "reloaded")
        assert next_event(line, "start")["reason"] == "like a rejected example"


CONFIG = """\
health-only: no
bundle: out
cameras:
  007:
    source: a.mkv
    after: 1
  Tür:
    source: ${FOLDER}/a.mkv
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_names_cameras_with_settings_of_their_own(bundle, tmp_path, command, monkeypatch, encoding):
    (tmp_path / "out").symlink_to(bundle)
    write_video(tmp_path / "a.mkv", COVERED)
    (config := tmp_path / "cameras.yaml").write_text(CONFIG.replace("\n", "\r\n"), encoding)
    assert "has no FOLDER" in command("watch", "--config", config).stderr
    monkeypatch.setenv("FOLDER", str(tmp_path))
    events = events_of(command("watch", "--config", config, "--json", "--every", 5))
    assert {each["camera"]: each["frames"] for each in events if each["event"] == "start"} == {"007": 6, "Tür": 3}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("cameras:\n  a: {source: 'rtsp://me:hunter2@b, bundle: c}", "not valid YAML at line 2"),
        ("cameras:\n  a: {source: a, bundle: c}\n  a: {source: b, bundle: c}", "has a twice"),
        ("cameras:\n  a: {source: a, bundle: c, fsp: 1}", "unknown field `fsp`"),
        ("cameras:\n  a: {source: a, bundle: c, fps: 0}", "at `fps`"),
        ("cameras:\n  a: {source: 'rtsp://me:hunter2@b'}", "missing required field `bundle`"),
        ("cameras:\n  - rtsp://me:hunter2@b", "names no cameras"),
        ("", "names no cameras"),
    ],
)
def test_a_faulty_config_gets_a_message_with_no_secret(tmp_path, command, text, message):
    (tmp_path / "cameras.yaml").write_text(text)
    done = command("watch", "--config", tmp_path / "cameras.yaml")
    assert (done.exit_code, message in done.stderr, "hunter2" in done.output) == (1, True, False)
