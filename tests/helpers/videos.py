"""Video files for the tests, written with nothing of edgeood."""

import av
import numpy as np
from networks import pictures

RATE = 25


def write_video(path, frames, codec="ffv1", *, options=None, container=None, prepare=None, sound=0, format=None):
    """Lossless by default. `prepare` may change the stream, and `sound` is a silent track's seconds."""
    with av.open(f"file:{path}", "w", format, options=container) as file:
        stream = file.add_stream(codec, RATE, options=options)
        stream.codec_context.height, stream.codec_context.width = frames[0].shape[:2]
        stream.codec_context.pix_fmt = {"ffv1": "bgr0", "png": "rgb24", "mjpeg": "yuvj420p"}.get(codec, "yuv420p")
        track = file.add_stream("aac", 8000, layout="mono") if sound else None
        if prepare:
            prepare(stream)
        for frame in frames:
            file.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(frame), "rgb24")))
        file.mux(stream.encode())
        if track:
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 8000 * sound), np.float32), "fltp", "mono")
            silence.sample_rate, silence.pts = 8000, 0
            file.mux([*track.encode(silence), *track.encode()])
    return path


def decoded(path):
    with av.open(f"file:{path}") as file:
        return np.array([each.to_ndarray(format="rgb24") for each in file.decode(video=0)])


def enlarged(frames, times=4):
    return frames.repeat(times, 1).repeat(times, 2)


def with_noise(frames, seed=0, level=1.5):
    return (frames + np.random.default_rng(seed).normal(0, level, frames.shape)).round().clip(0, 255).astype(np.uint8)


def fading(scenes, length, seed=0):
    """Each picture turns into the next over `length` frames, so that no frame stands apart from its neighbours."""
    stills = pictures(scenes + 1, seed=seed)[0].astype(np.float64)
    shares = np.arange(length).reshape(-1, 1, 1, 1) / length
    return with_noise(np.concatenate([(1 - shares) * stills[n] + shares * stills[n + 1] for n in range(scenes)]), seed)
