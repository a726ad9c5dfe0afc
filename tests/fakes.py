"""A stand-in for a model, and small videos, for the tests of prediction."""

import numpy as np

from gpsnet_d2.graph.model_output import ModelOutput
from gpsnet_d2.graph.vocabulary import Vocabulary
from gpsnet_d2.inference.backend import Backend


class FakeBackend(Backend):
    """Relates two objects, with the image's brightness as the score. It keeps its inputs."""

    vocabulary = Vocabulary(("cat", "mat"), ("on",))
    short_side = 64

    def __init__(self):
        self.inputs = []

    def predict(self, batch):
        self.inputs += batch
        return [self.output_for(item) for item in batch]

    def output_for(self, item):
        width, height = item.size
        boxes = np.array([[0, 0, width / 2, height / 2], [0, 0, width, height]])
        classes = np.array([0, 1])
        if item.objects is not None:
            boxes, classes = item.objects.boxes, item.objects.classes.clip(min=0)
        score = 0.5 if item.pixels is None else item.pixels.mean() / 255
        relation = np.array([[0, 1]]), np.array([0]), np.array([score])
        return ModelOutput(boxes, classes, np.ones(len(boxes)), *relation)


def write_video(path, frames=25, sound=0, codec="libx264"):
    """Ten frames a second, whose brightness counts them, with `sound` seconds of silence."""
    import av  # here, so that a test can show that images do without it

    with av.open(str(path), "w") as container:
        if frames:
            pixel_format = "yuvj420p" if codec == "mjpeg" else "yuv420p"
            video = container.add_stream(codec, 10, width=96, height=64, pix_fmt=pixel_format)
            video.options = {"qp": "1", "bf": "0"}
        if sound:
            audio = container.add_stream("aac", 8000, layout="mono")
        for number in range(frames):
            pixels = np.full((64, 96, 3), 10 * number % 256, np.uint8)
            container.mux(video.encode(av.VideoFrame.from_ndarray(pixels)))
        if frames:
            container.mux(video.encode())
        if sound:
            samples = np.zeros((1, 8000 * sound), np.float32)
            silence = av.AudioFrame.from_ndarray(samples, "fltp", "mono")
            silence.sample_rate, silence.pts = 8000, 0
            container.mux([*audio.encode(silence), *audio.encode()])
    return path
