"""A detector's boxes, from outputs whose layout its metadata states."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from edgeood.arrays import Array
from edgeood.data.placement import Placement
from edgeood.detection import ultralytics
from edgeood.detection.suppression import kept_rotated, kept_upright

CONFIDENCE, IOU = 0.25, 0.7  # the defaults of Ultralytics' predictor
_MOST_BOXES, _MOST_CANDIDATES = 300, 30_000


@dataclass(frozen=True, eq=False)
class Boxes:
    """What was found in one picture, the most confident first."""

    xyxy: Array  # [count, 4]: left, top, right and bottom, in the picture's pixels
    class_index: Array
    confidence: Array
    label: list[str]
    xywhr: Array | None = None  # of oriented boxes: the centre, the size and the angle in radians

    def __len__(self) -> int:
        return len(self.xyxy)

    def to_dicts(self) -> list[dict[str, Any]]:
        columns = {name: np.asarray(values).tolist() for name, values in vars(self).items() if values is not None}
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


NO_BOXES = Boxes(np.empty((0, 4)), np.empty(0, np.int64), np.empty(0), [])


@dataclass(frozen=True)
class BoxLayout:
    """The first output has a column for each candidate or, if the graph `picks` among them itself, a row."""

    task: str
    class_names: tuple[str, ...]
    picks: bool
    is_rtdetr: bool  # then it has a row for each, in shares of the input's size, and nothing is suppressed

    @classmethod
    def of(cls, metadata: Mapping[str, str]) -> "BoxLayout | None":
        names, arguments = (ultralytics.stated(metadata, key) for key in ("names", "args"))
        has_boxes = ultralytics.kind(metadata) and metadata["task"] in ("detect", "segment", "pose", "obb")
        if not (has_boxes and isinstance(names, dict) and names.keys() == set(range(len(names)))):
            return None
        picks = ultralytics.stated(metadata, "end2end") or (isinstance(arguments, dict) and arguments.get("nms"))
        listed = tuple(str(names[index]) for index in range(len(names)))
        return cls(metadata["task"], listed, bool(picks), ultralytics.is_rtdetr(metadata))

    def read(self, outputs: Sequence[Array], placement: Placement, confidence: float, iou: float) -> Boxes:
        """`outputs` are the network's own, for one picture and with no batch axis."""
        rows = self._candidates(outputs[0], placement, confidence)
        rows = rows[np.argsort(-rows[:, 4], kind="stable")[:_MOST_CANDIDATES]]
        is_oriented, suppresses = self.task == "obb", not (self.picks or self.is_rtdetr)
        if suppresses and is_oriented:
            rows = rows[kept_rotated(rows[:, [0, 1, 2, 3, -1]], rows[:, 5], iou, _MOST_BOXES)]
        elif suppresses:
            rows = rows[kept_upright(rows[:, :4], rows[:, 5], iou, _MOST_BOXES)]
        rows, rotated = rows[:_MOST_BOXES], None
        if self.task == "segment":
            rows = rows[[_has_mask(each, outputs[1], placement) for each in rows]]
        if is_oriented:
            sizes = rows[:, 2:4] / (placement.scale_x, placement.scale_y)
            rotated = np.column_stack([placement.in_picture(rows[:, :2]), sizes, rows[:, -1]])
            cos, sin = np.abs(np.cos(rows[:, -1:])), np.abs(np.sin(rows[:, -1:]))
            corners = _corners(np.hstack([rotated[:, :2], sizes * cos + sizes[:, ::-1] * sin]))
        else:
            corners = placement.in_picture(rows[:, :4].reshape(-1, 2)).reshape(-1, 4)
            corners = corners if self.is_rtdetr else corners.clip(0, (placement.width, placement.height) * 2)
        classes = rows[:, 5].astype(np.int64)
        return Boxes(corners, classes, rows[:, 4], [self.class_names[each] for each in classes], rotated)

    def _candidates(self, table: Array, placement: Placement, confidence: float) -> Array:
        """Rows of a box, its confidence, its class and whatever follows. A box is its corners unless it is oriented."""
        count = len(self.class_names)
        # RT-DETR's older files give every class's score, and so for two classes six numbers too.
        has_scores = table.shape[1] == 4 + count and (count != 2 or (table[:, 5] % 1).any())
        if has_scores if self.is_rtdetr else not self.picks:
            table = table if self.is_rtdetr else table.T
            table = table[table[:, 4 : 4 + count].max(axis=1) > confidence]
            scores = table[:, 4 : 4 + count]
            rows = np.column_stack([table[:, :4], scores.max(axis=1), scores.argmax(axis=1), table[:, 4 + count :]])
        else:
            rows = table[table[:, 4] > confidence].astype(np.float64)
        if self.is_rtdetr:
            rows[:, :4] *= (placement.input_width, placement.input_height) * 2
        if self.is_rtdetr or not (self.picks or self.task == "obb"):
            rows[:, :4] = _corners(rows[:, :4])
        return rows


def _corners(centres_and_sizes: Array) -> Array:
    centres, halves = centres_and_sizes[:, :2], centres_and_sizes[:, 2:] / 2
    return np.hstack([centres - halves, centres + halves])


def _has_mask(row: Array, prototypes: Array, placement: Placement) -> bool:
    """Whether its mask, enlarged to the input's size, is positive anywhere in its box. Ultralytics drops the others."""
    sides = (placement.input_height, row[1], row[3]), (placement.input_width, row[0], row[2])
    # Where each pixel of the box lies among the cells.
    y, x = (
        ((np.arange(max(np.ceil(start), 0), min(np.ceil(stop), side)) + 0.5) * cells / side - 0.5).clip(0, cells - 1)
        for (side, start, stop), cells in zip(sides, prototypes.shape[1:], strict=True)
    )
    if not (len(y) and len(x)):
        return False
    rows, columns = (np.arange(int(each[0]), int(np.ceil(each[-1])) + 1) for each in (y, x))
    down, across = ((1 - np.abs(places[:, None] - cells)).clip(0) for places, cells in ((y, rows), (x, columns)))
    mask = np.tensordot(row[6:], prototypes[:, rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1], 1)
    return bool((down @ mask @ across.T > 0).any())
