"""Small ONNX networks and images for the tests, built with nothing of edgeood."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

SIZE = 16
CLASSES = 5
HALF = {"mean": [0.5], "std": [0.5]}
CNN_TAPS = ["stage1", "stage2", "stage3", "embedding", "scores"]


class Graph:
    """`g.Conv(x, weights, pads=...)` appends a node and returns its output's name."""

    def __init__(self, shape, *, seed=0, opset=17, dtype=np.float32, name="image"):
        self.random = np.random.default_rng(seed)
        self.nodes, self.weights, self.opset, self.dtype = [], [], opset, np.dtype(dtype)
        self.input = name
        self.inputs = [helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(self.dtype), shape)]

    def __getattr__(self, op_type):
        def add(*inputs, name=None, **attributes):
            output = name or f"t{len(self.nodes)}"
            names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
            self.nodes.append(helper.make_node(op_type, names, [output], **attributes))
            return output

        return add

    def constant(self, data):
        array = np.asarray(data)
        if array.dtype.kind == "f":
            array = array.astype(self.dtype if self.dtype.kind == "f" else np.float32)
        self.weights.append(numpy_helper.from_array(array, f"w{len(self.weights)}"))
        return self.weights[-1].name

    def normal(self, *shape, fan_in):
        return self.random.standard_normal(shape) * np.sqrt(2 / fan_in)

    def conv(self, x, before, after, stride=1, kernel=3, rank=2, **named):
        weights = self.normal(after, before, *[kernel] * rank, fan_in=before * kernel**rank)
        bias = 0.1 * self.random.standard_normal(after)
        return self.Conv(x, weights, bias, strides=[stride] * rank, pads=[kernel // 2] * 2 * rank, **named)

    def linear(self, x, before, after, **named):
        return self.Add(
            self.MatMul(x, self.normal(before, after, fan_in=2 * before)), self.normal(after, fan_in=200), **named
        )

    def norm(self, x, size, **named):
        return self.LayerNormalization(x, 1 + self.normal(size, fan_in=200), self.normal(size, fan_in=200), **named)

    def model(self, **outputs):
        """`outputs` gives each output's shape."""
        kind = self.inputs[0].type.tensor_type.elem_type if self.dtype.kind == "f" else onnx.TensorProto.FLOAT
        declared = [helper.make_tensor_value_info(name, kind, shape) for name, shape in outputs.items()]
        graph = helper.make_graph(self.nodes, "test", self.inputs, declared, self.weights)
        return helper.make_model(
            graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=8 if self.opset < 19 else 10
        )


def cnn_body(g, x, depth=3, rank=2):
    """Three residual stages. The last has 24 channels."""
    x = g.Relu(g.conv(x, depth, 8, rank=rank))
    for stage, (before, after, stride) in enumerate([(8, 8, 1), (8, 16, 2), (16, 24, 2)], start=1):
        branch = g.conv(g.Relu(g.conv(x, before, after, stride, rank=rank)), after, after, rank=rank)
        x = g.Relu(g.Add(branch, x if stride == 1 else g.conv(x, before, after, stride, 1, rank)), name=f"stage{stage}")
    return x


def cnn_embedding(g, x=None, **shape):
    return g.Flatten(g.GlobalAveragePool(cnn_body(g, x or g.input, **shape)), name="embedding")


def vit_embedding(g, batch=None):
    """Two encoder blocks of width 24 over a class token and 16 patches."""
    x = g.Conv(g.input, g.normal(24, 3, 4, 4, fan_in=96), strides=[4, 4])
    x = g.Transpose(g.Reshape(x, [batch or -1, 24, 16]), perm=[0, 2, 1])
    token = g.normal(1, 1, 24, fan_in=8)
    if batch is None:
        token = g.Expand(token, g.Concat(g.Shape(g.input, end=1), [1, 1], axis=0))
    x = g.Add(g.Concat(token, x, axis=1), g.normal(1, 17, 24, fan_in=50))
    for block in (1, 2):
        y = g.norm(x, 24)
        query, key, value = (g.linear(y, 24, 24) for _ in range(3))
        weights = g.Softmax(g.Mul(g.MatMul(query, g.Transpose(key, perm=[0, 2, 1])), 0.2), axis=-1)
        x = g.Add(x, g.linear(g.MatMul(weights, value), 24, 24))
        x = g.Add(x, g.linear(g.Relu(g.linear(g.norm(x, 24), 24, 48)), 48, 24), name=f"block{block}")
    return g.Gather(g.norm(x, 24, name="final"), np.int64(0), axis=1, name="embedding")


def classifier(embed=cnn_embedding, *, classes=CLASSES, seed=0, size=SIZE):
    """A random body with a head fitted to `pictures`, so that it tells their classes apart."""
    g = Graph(["N", 3, SIZE, SIZE], seed=seed)
    embed(g)
    frames, labels = pictures(max(200, 8 * classes), classes=classes, seed=99)
    features = tensors(g.model(embedding=["N", 24]), normalised(frames), ["embedding"])[0]
    centred = features - features.mean(axis=0)
    gram = centred.T @ centred
    weights = np.linalg.solve(gram + 0.02 * np.trace(gram) / 24 * np.eye(24), centred.T @ np.eye(classes)[labels] * 6)
    g.Gemm("embedding", weights, -features.mean(axis=0) @ weights, name="scores")
    for side in g.inputs[0].type.tensor_type.shape.dim[2:]:
        side.dim_value = size
    return g.model(scores=["N", classes])


def pictures(count, *, classes=CLASSES, seed=0):
    """uint8 [N, H, W, 3] images, each a noisy copy of its class's pattern, and their labels."""
    patterns = np.random.default_rng(7).uniform(-45, 45, (classes, 2, 2, 3)).repeat(SIZE // 2, 1).repeat(SIZE // 2, 2)
    patterns += np.random.default_rng(8).uniform(-45, 45, (classes, 1, 1, 3))
    random, labels = np.random.default_rng(seed), np.arange(count) % classes
    frames = (
        128
        + patterns[labels] * random.uniform(0.7, 1.3, (count, 1, 1, 1))
        + random.normal(0, 15, (count, SIZE, SIZE, 3))
    )
    return frames.clip(0, 255).astype(np.uint8), labels


def outliers(count, seed=0):
    """Images that are like no class."""
    return np.random.default_rng(seed).integers(0, 256, (count, SIZE, SIZE, 3), dtype=np.uint8)


def normalised(frames):
    return np.ascontiguousarray(frames.transpose(0, 3, 1, 2) / 127.5 - 1, np.float32)


def inputs(count, **options):
    return normalised(pictures(count, **options)[0])


def session(model, options=None):
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def run(model, *inputs):
    """All outputs by name, with onnxruntime alone."""
    loaded = model if isinstance(model, onnxruntime.InferenceSession) else session(model)
    names = [each.name for each in loaded.get_outputs()]
    feeds = {each.name: value for each, value in zip(loaded.get_inputs(), inputs, strict=True)}
    return dict(zip(names, loaded.run(None, feeds), strict=True))


def run_unfused(model, batch):
    """Node by node, so that Q/DQ layers compute in float and no integer kernel has a say."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return run(session(model, options), batch)


def tensors(model, batch, names):
    """Any tensors of a model or a file, in float64."""
    copy = onnx.load_from_string(model.SerializeToString()) if isinstance(model, onnx.ModelProto) else onnx.load(model)
    del copy.graph.output[:]
    copy.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    return [each.astype(np.float64) for each in run(copy, batch).values()]


def pooled(model, batch, names=CNN_TAPS):
    """Spatial maxima of maps, and class tokens of sequences."""
    found = tensors(model, batch, names)
    return [each.max(axis=(2, 3)) if each.ndim == 4 else each[:, 0] if each.ndim == 3 else each for each in found]


def head(path):
    model = onnx.load(path)
    weights = {each.name: numpy_helper.to_array(each) for each in model.graph.initializer}
    return [weights[name].astype(np.float64) for name in model.graph.node[-1].input[1:]]


def unit(vectors):
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-300)
