"""Names that deployed programs depend on, and the choices that the command line lists without importing anything."""

VERSION = "0.3.0"

LOGITS = "logits"
OOD_SCORE = "ood_score"
IS_OOD = "is_ood"
DOUBT = "doubt"
IS_ACCEPTED = "is_accepted"
P_VALUE = "p_value"
TRAJECTORY = "trajectory"
REASON = "reason"
CAUSE = "cause"
HEATMAP = "heatmap"
OPTIONAL_OUTPUTS = (P_VALUE, TRAJECTORY, REASON, HEATMAP)
VERDICTS = (IS_OOD, IS_ACCEPTED)  # bool in a graph, and int32 in an engine
OUTPUTS = (LOGITS, OOD_SCORE, DOUBT, CAUSE, *VERDICTS, *OPTIONAL_OUTPUTS)

# The `reason` output is an index into these, and 0 means accepted.
REASONS = (
    None,
    "unlike its class",
    "unlike the calibration images",
    "poor image",
    "like a rejected example",
    "unreadable or not finite",
)

# The `cause` output likewise. Only a watch can tell that a stream is frozen.
CAUSES = (None, "covered", "dark", "overexposed", "blurred", "hazy", "noisy", "moved", "unfamiliar")
UNFAMILIAR, FROZEN = "unfamiliar", "frozen"

PREFIX = "edgeood/"  # of every node and tensor that edgeood adds
OWN_REASON = f"{PREFIX}{REASON}"  # its name where the network has an output of that name itself
OWN_CAUSE = f"{PREFIX}{CAUSE}"
NETWORK_INPUT = f"{PREFIX}network_input"  # what a front makes of the pixels
NETWORK_BYTES = f"{PREFIX}network_bytes"  # the same, rounded, for a network that takes uint8
PARTS = f"{PREFIX}parts"  # the tensor of which the largest is the score
SECOND_OPINION = f"{PREFIX}second_opinion"  # its features
PIXEL_SAMPLE = (
    f"{PREFIX}pixel_sample"  # a few of the input's values, by which a monitor tells scenes apart without logits
)
PLACEMENT = f"{PREFIX}placement"  # of each picture in the input, where boxes are to be found
METADATA_KEY = "edgeood"

MODEL_FILE = "model.onnx"
CALIBRATION_FILE = "calibration.npz"
ENGINE_FILE = "model.engine"
ENGINE_RECORD_FILE = "model.engine.json"
TIMING_CACHE_FILE = "model.timing-cache"
BUNDLE_FILES = (MODEL_FILE, CALIBRATION_FILE, ENGINE_FILE, ENGINE_RECORD_FILE)

CLASSIFIER, MULTI_LABEL, DETECTOR, SEGMENTER, EMBEDDING = KINDS = (
    "classifier",
    "multi-label",
    "detector",
    "segmenter",
    "embedding",
)
WITH_CLASSES = (CLASSIFIER, MULTI_LABEL)  # the kinds that have logits
PRECISIONS = ("fp32", "fp16", "int8")
TARGETS = ("cpu", "tensorrt")
RUNTIMES = ("auto", "cpu", "cuda", "tensorrt")
LABELS = ("auto", "true", "pred")
INPUTS = ("float32", "uint8")
FRAME_ORDERS = ("rgb", "bgr", "gray")

MAX_BATCH = 32  # of an engine, by default
START_AFTER, END_AFTER = 3, 10  # frames in a row that start and end an episode, by default
TIMEOUT, FROZEN_AFTER = 10.0, 10.0  # seconds of no picture, and of the same one, that a watch puts up with
SAVE_AT_MOST = 500

# The score of an input that is unreadable or not finite. It is finite, and above every threshold.
WORST_SCORE = 1e38
