"""From a camera's frame to a verdict, and `predict` on a folder and on videos, as ratios taken side by side.

Frames are mosaics of the photographs in --data. The peer needs the library that agreement/libraries.py names.
"""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import av
import numpy as np
from PIL import Image

import edgeood
from benchmarks.common import MOBILENET, PEER_TAPS, arguments, heading, median_ratio, row, thousand_class_peer
from benchmarks.detection.video import write
from edgeood.bundle.bundle import Bundle
from edgeood.data.datasets.batches import BATCH_SIZE
from edgeood.data.datasets.folders import find_images
from edgeood.data.sharing import cores
from edgeood.graph.core.probe import probe_inputs
from edgeood.graph.preprocess.frames import take_frames
from edgeood.runtime.backends import Cpu

SIZES = {"VGA": (480, 640), "720p": (720, 1280), "1080p": (1080, 1920), "4K": (2160, 3840)}
TILE = 240
VIDEO_FRAMES = 96


def mosaic(paths, height, width):
    frame = Image.new("RGB", (width, height))
    corners = [(x, y) for y in range(0, height, TILE) for x in range(0, width, TILE)]
    for index, corner in enumerate(corners):
        with Image.open(paths[7 * index % len(paths)]) as image:
            frame.paste(image.resize((TILE, TILE)), corner)
    return np.array(frame)


def peer_of(name):
    """timm's transform and the authors' detector, as a function of a frame."""
    if not (find_spec("detectors") and name in PEER_TAPS):
        return None
    import timm
    import torch

    peer = torch.no_grad()(thousand_class_peer(name))
    transform = timm.data.create_transform(**timm.data.resolve_data_config(timm.get_pretrained_cfg(name).to_dict()))
    return lambda frame: peer(transform(Image.fromarray(frame))[None])


def latency(name, bundle, paths, seconds):
    detector, pixels, peer = edgeood.load(bundle.path, "cpu"), bundle.with_pixel_input(), peer_of(name)
    bare = partial(Cpu().open_graph(bundle.network(), 1).run, probe_inputs(bundle.description.input.shape, "f", 1))
    heading(name, "detector(frame) / bare", "frame[..., ::-1]", "Resized in the graph", "The peer / detector(frame)")
    for label, size in SIZES.items():
        frame = mosaic(paths, *size)
        graph = Cpu().open_graph(take_frames(pixels.graph, pixels.description.input.preprocessing, size), 1)
        ours = partial(detector, frame), partial(detector, frame[..., ::-1]), partial(graph.run, frame[None])
        speed_up = median_ratio(partial(peer, frame), ours[0], seconds) if peer else "-"
        row(label, *(median_ratio(each, bare, seconds) for each in ours), speed_up, digits=2)


def throughput(name, bundle, paths, seconds):
    """The bound decodes to RGB on all cores, with the fastest conversion, then runs the bare network."""
    detector, network = edgeood.load(bundle.path, "cpu"), Cpu().open_graph(bundle.network(), BATCH_SIZE)
    batch = probe_inputs(bundle.description.input.shape, "f", BATCH_SIZE)

    def load(path):
        with Image.open(path) as image:
            image.load()

    def decode_files(files):
        with ThreadPoolExecutor(cores()) as pool:
            return len(list(pool.map(load, files)))

    def decode_video(path):
        with av.open(str(path)) as file:
            file.streams.video[0].codec_context.thread_type = "AUTO"
            return sum(each.to_ndarray(format="rgb24").size > 0 for each in file.decode(video=0))

    def bound(decode, given):
        count = decode(given)
        for first in range(0, count, BATCH_SIZE):
            network.run(batch[: count - first])

    inputs = {"The photographs": (decode_files, paths[:192])}
    for label in ("VGA", "1080p"):
        frame, folder = mosaic(paths, *SIZES[label]), Path(tempfile.mkdtemp(dir=bundle.folder))
        frames = np.array([np.roll(frame, 5 * step, axis=1) for step in range(VIDEO_FRAMES)])
        for step, each in enumerate(frames):
            Image.fromarray(each).save(folder / f"{step}.jpg", quality=92)
        inputs[f"{label} JPEG files"] = decode_files, find_images(folder)
        inputs[f"{label} H.264"] = decode_video, write(folder / "video.mp4", frames, 23)
    heading(name, "Images a second / the bound")
    for label, (decode, given) in inputs.items():
        row(label, median_ratio(partial(bound, decode, given), partial(detector, given), seconds, warm_up=1), digits=2)


def main():
    parts = {each.__name__: each for each in (latency, throughput)}
    parser = arguments(__doc__, models=[MOBILENET], test_sets=False)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--seconds", type=float, default=3, help="for each figure")
    given = parser.parse_args()
    for name in given.models:
        with tempfile.TemporaryDirectory() as out:
            edgeood.export(f"timm:{name}", given.data, out, runtime="cpu")
            for part in given.only:
                parts[part](name, Bundle.open(out), find_images(Path(given.data)), given.seconds)
                print()


if __name__ == "__main__":
    main()
