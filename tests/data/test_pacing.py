import av
import numpy as np

from edgeood.data.video.pacing import Pacer


def test_the_frames_between_two_pictures_are_not_held(tmp_path):
    with av.open(str(path := tmp_path / "a.mkv"), "w") as file:
        stream = file.add_stream("libx264", 25, {"g": "100", "bf": "0", "sc_threshold": "0"}, width=64, height=64)
        for level in range(100):
            file.mux(stream.encode(av.VideoFrame.from_ndarray(np.full((64, 64, 3), 2 * level, np.uint8), "rgb24")))
        file.mux(stream.encode())
    with av.open(str(path)) as file:
        pacer = Pacer(file.streams.video[0].codec_context, 1)
        given = [(number, pacer.decode(each, number / 25)) for number, each in enumerate(file.demux()) if each.size]
    pictures = [(number, frames) for number, frames in given if frames]
    assert len(pictures) == 4
    for number, frames in pictures:
        assert all(each.key_frame for each in frames[:-1])
        assert abs(frames[-1].to_ndarray(format="rgb24").mean() - 2 * number) < 8
