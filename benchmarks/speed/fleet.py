"""What `edgeood watch --fps 1` costs for 1080p H.264 cameras, beside decoding one of them in full.

The cameras are one clip, enlarged and with a sensor's noise, which this script serves as MPEG-TS on loopback in real
time. The process that is measured is the command itself, on Linux.
"""

import argparse
import os
import re
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from itertools import islice
from pathlib import Path
from urllib.request import urlopen

import av
import numpy as np

import edgeood
from benchmarks.common import heading, row
from benchmarks.footage import IMAGENET, exposed

RATE, SECONDS = 25, 8
DECODER = """
import av, sys
with av.open(sys.argv[1]) as stream:
    stream.streams.video[0].codec_context.thread_count = 1
    for _ in stream.decode(video=0):
        pass
"""


def write_camera(clip, path, key_seconds):
    """At 4 Mbit/s with no B-frames, as cameras send it."""
    random, options = np.random.default_rng(0), {"preset": "veryfast", "bf": "0", "sc_threshold": "0"}
    grains = [exposed(np.full((1080, 1920, 1), 16, np.float32), random) for _ in range(7)]
    with av.open(clip) as source, av.open(path, "w") as file:
        stream = file.add_stream("libx264", RATE, options=options | {"g": str(key_seconds * RATE)})
        stream.width, stream.height, stream.bit_rate = 1920, 1080, 4_000_000
        for number, frame in enumerate(islice(source.decode(video=0), SECONDS * RATE)):
            pixels = frame.to_ndarray(width=1920, height=1080, format="rgb24") // 8 * 7 + grains[number % 7]
            file.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        file.mux(stream.encode())
    return path


def serve(path, longest):
    """Its URL. Each client gets the file round and round, with a clock that goes on."""
    parts = []
    with av.open(path) as source, av.open(Recorder(parts), "w", "mpegts", {"flush_packets": "1"}) as file:
        stream, packets = file.add_stream_from_template(source.streams.video[0]), list(source.demux())[:-1]
        for number in range(longest * RATE):
            own = packets[number % len(packets)]
            packet = av.Packet(bytes(own))
            packet.stream, packet.time_base, packet.is_keyframe = stream, own.time_base, own.is_keyframe
            packet.pts = packet.dts = round(number / RATE / own.time_base)
            parts.append(b"")
            file.mux(packet)
    listener = socket.create_server(("127.0.0.1", 0), backlog=64)

    def send(client):
        began = time.monotonic()
        with client, suppress(OSError):
            for number, part in enumerate(parts):
                time.sleep(max(0, began + number / RATE - time.monotonic()))
                client.sendall(part)

    def accept():
        while True:
            threading.Thread(target=send, args=(listener.accept()[0],), daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()
    return f"tcp://127.0.0.1:{listener.getsockname()[1]}"


class Recorder:
    def __init__(self, parts):
        self.parts = parts

    def write(self, content):
        self.parts[-1] += content


def cpu_seconds(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def metric(port, name):
    with urlopen(f"http://127.0.0.1:{port}/metrics") as reply:
        return np.array(re.findall(rf"^edgeood_{name}{{.*}} (\S+)", reply.read().decode(), re.MULTILINE), float)


def measure(bundle, url, cameras, seconds):
    """Both run at the same time."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    watch = [sys.executable, "-m", "edgeood", "watch", bundle, *[url] * cameras, "--fps", "1", "--metrics", str(port)]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    processes = [subprocess.Popen(each, **quiet) for each in (watch, [sys.executable, "-c", DECODER, url])]
    try:
        time.sleep(6 + cameras / 5)
        before, frames = np.array(list(map(cpu_seconds, processes))), metric(port, "frames_total")
        time.sleep(seconds)
        ours, decoding = (np.array(list(map(cpu_seconds, processes))) - before) / seconds
        rates, lag = (metric(port, "frames_total") - frames) / seconds, metric(port, "lag_seconds").max()
        peak = int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{processes[0].pid}/status").read_text())[1]) // 1000
    finally:
        for each in processes:
            each.kill()
    return 100 * ours / cameras, 100 * decoding, ours / cameras / decoding, rates.min(), rates.max(), lag, peak


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help="an ONNX model with ImageNet's mean and std")
    parser.add_argument("clip")
    parser.add_argument("--runs", nargs="+", default=["1:1", "1:32", "2:1", "2:16"], metavar="KEY_SECONDS:CAMERAS")
    parser.add_argument("--seconds", type=int, default=16)
    given = parser.parse_args()
    columns = (
        "% of a core each",
        "Decoding alone",
        "Ratio",
        "Fewest verdicts a second",
        "Most",
        "Longest lag",
        "Peak MB",
    )
    heading("Key frames apart, s", "Cameras", *columns)
    with tempfile.TemporaryDirectory() as out:
        edgeood.export(given.model, given.clip, out, every=10, runtime="cpu", **IMAGENET)
        urls = {}
        for key_seconds, cameras in (map(int, each.split(":")) for each in given.runs):
            if key_seconds not in urls:
                urls[key_seconds] = serve(
                    write_camera(given.clip, f"{out}/camera.mp4", key_seconds), given.seconds + 20
                )
            row(key_seconds, cameras, *map(float, measure(out, urls[key_seconds], cameras, given.seconds)), digits=2)


if __name__ == "__main__":
    main()
