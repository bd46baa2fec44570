"""`edgeood update`. It needs the bundle alone: no source model, no earlier images and no torch."""

from dataclasses import dataclass, replace
from datetime import datetime, timezone
from pathlib import Path

import numpy as np

from edgeood import names
from edgeood.bundle.bundle import Bundle, require_replaceable_bundle
from edgeood.bundle.engine_files import describe_engine, rebuild_engine, require_replaceable_engine
from edgeood.bundle.fusion import fuse, require_outputs
from edgeood.bundle.graph_check import Reference, check_graph
from edgeood.bundle.history import replace_bundle, unpack_earlier
from edgeood.calibration.artifact.format import Calibration
from edgeood.calibration.artifact.migration import migrated
from edgeood.calibration.artifact.refit import refit
from edgeood.calibration.features.extraction import Extractor
from edgeood.calibration.fit import fit_on_images
from edgeood.calibration.held_out.conformal import require_enough
from edgeood.calibration.held_out.samples import Sample
from edgeood.calibration.update.additions import Added, add_normal, add_rejected
from edgeood.calibration.update.cost import require_harmless
from edgeood.calibration.update.heatmaps import with_heatmap
from edgeood.data.datasets.batches import Dataset
from edgeood.data.datasets.float_check import require_floats_fit
from edgeood.data.datasets.opening import Sampled, open_boxes_if_any, open_data
from edgeood.errors import EdgeoodError, require_choice
from edgeood.options import StrPath, user_path
from edgeood.results import GivenImages, UpdateResult
from edgeood.runtime.backends import RuntimeChoice
from edgeood.runtime.description import Update
from edgeood.scores.core.base import Score
from edgeood.scores.verdict.stored import StoredScore
from edgeood.storage.checksums import sha256
from edgeood.storage.files import final_paths, remove_with, staged


@dataclass(frozen=True)
class Changes:
    data: Sampled | None
    reject: Sampled | None
    false_alarm_rate: float | None
    threshold: float | None
    goals: dict[str, float]  # a refusal rate or a bound on the error
    outputs: tuple[str, ...]
    keep_strangers: bool
    replace: bool
    force: bool
    undo: bool

    def __post_init__(self) -> None:
        if self.false_alarm_rate is not None and self.threshold is not None:
            raise EdgeoodError("Give either --false-alarm-rate or --threshold, since each decides the other.")
        if self.threshold is not None and not abs(self.threshold) < names.WORST_SCORE / 2:
            raise EdgeoodError(f"A threshold must be a finite number, not {self.threshold}.")
        given = (
            self.data,
            self.reject,
            self.false_alarm_rate,
            self.threshold,
            self.goals or None,
            self.outputs or None,
        )
        if self.undo and any(each is not None for each in given):
            raise EdgeoodError("--undo restores the version before as it was. Give other changes in a further update.")
        if not self.undo and all(each is None for each in given):
            raise EdgeoodError(
                "Nothing to update. Give --data, --reject, a new rate or threshold, --outputs or --undo."
            )
        if self.data is None and (self.replace or self.force):
            raise EdgeoodError("--replace and --force say how to take --data. Give that, or leave them out.")
        for output in self.outputs:
            require_choice("--outputs", output, names.OPTIONAL_OUTPUTS)


def update(path: StrPath, out: StrPath | None, changes: Changes, choice: RuntimeChoice) -> UpdateResult:
    old = Bundle.open(path)
    version, before = sha256(old.path), old.require_calibration()
    folder = old.folder if out is None else user_path(out)
    require_replaceable_bundle(folder)
    if (old.folder / names.ENGINE_RECORD_FILE).exists():
        require_replaceable_engine(folder)
    if changes.false_alarm_rate is not None:
        replace(before.recipe, false_alarm_rate=changes.false_alarm_rate)  # which checks it
    network, score = old.network(), old.score(before, to_fit=changes.replace)
    outputs = {*old.optional_outputs, *changes.outputs} - {names.REASON}
    require_outputs(score, before.recipe.method, outputs)

    before = migrated(before, score)
    before = replace(before, recipe=before.recipe.with_options(changes.goals))
    normal, rejected = _add_images(
        before, score, Extractor.for_score(score, network, old.description.input, choice), changes
    )
    # The graph holds it in float32.
    threshold = None if changes.threshold is None else float(np.float32(changes.threshold))
    after = refit(rejected.calibration, score, rate=changes.false_alarm_rate, threshold=threshold)
    if changes.false_alarm_rate is not None:
        require_enough(after.scenes, changes.false_alarm_rate)
    after = _logged(after, normal, rejected)

    with staged(folder) as scratch:
        description, frame = replace(after.description, input=old.description.input), old.description.frame
        new = Bundle(fuse(network, score, after, outputs, gets_pixels=bool(frame)), description, old.path)
        new = (new.with_frames(frame) if frame else new).write_graph(scratch)
        check_graph(new, Reference.of_model(network, new.description, description.input), after.held_out)
        after.save(scratch / names.CALIBRATION_FILE)
        engine = rebuild_engine(old, new, scratch, folder, choice.gpu)
        files = final_paths(scratch)
        replace_bundle(folder, scratch, keep_earlier=True)
        _require_unchanged(old.path, version)
    return UpdateResult(
        **new.description.summary(),
        before=old.description.summary(),
        normal=_given(normal, score, before, after),
        rejected=_given(rejected, score, before, after),
        set_aside=normal.set_aside,
        engine=engine,
        files=files,
    )


def undo(path: StrPath, out: StrPath | None) -> UpdateResult:
    present = Bundle.open(path)
    folder = present.folder if out is None else user_path(out)
    require_replaceable_bundle(folder)
    with staged(folder) as scratch:
        outdated = unpack_earlier(present.folder, scratch)
        earlier, files = Bundle.open(scratch), final_paths(scratch)
        engine = describe_engine(earlier)
        if folder.samefile(present.folder):
            remove_with(scratch, outdated)
        else:
            replace_bundle(folder, scratch, keep_earlier=True)
    return UpdateResult(
        **earlier.description.summary(),
        before=present.description.summary(),
        normal=None,
        rejected=None,
        set_aside=[],
        engine=engine,
        files=files,
    )


def _add_images(before: Calibration, score: Score, extractor: Extractor, changes: Changes) -> tuple[Added, Added]:
    """The normal images, and then the rejected ones."""
    spec, normal = extractor.spec, Added(before)
    data = None if changes.data is None else open_data(changes.data, spec.shape)
    examples = None if changes.reject is None else open_boxes_if_any("--reject", changes.reject, spec.shape)
    if data is not None and changes.replace:
        normal = _afresh(before, score, extractor, data, changes)
    elif data is not None:
        normal = add_normal(before, score, extractor, data, keep_outliers=changes.keep_strangers or changes.force)
        if normal.images and not changes.force:
            require_harmless(score, before, refit(normal.calibration, score, must_pass=False), normal)
    if names.HEATMAP in changes.outputs and normal.calibration.heatmap is None:
        normal = replace(
            normal, calibration=with_heatmap(normal.calibration, score.anatomy, extractor.model, spec, data)
        )
    if examples is None:
        return normal, Added(normal.calibration)
    return normal, add_rejected(normal.calibration, score, extractor, examples)


def _afresh(before: Calibration, score: Score, extractor: Extractor, data: Dataset, changes: Changes) -> Added:
    """As an export on these images would calibrate it."""
    rate = changes.false_alarm_rate or before.description.false_alarm_rate
    recipe = replace(
        before.recipe, false_alarm_rate=rate, labels="auto", unseen=False, keep_strangers=changes.keep_strangers
    )
    require_floats_fit(data, extractor.spec)
    calibration, set_aside = fit_on_images(
        replace(before, recipe=recipe),
        before.signature,
        score,
        extractor,
        data,
        with_heatmap=before.heatmap is not None,
    )
    assert calibration.samples is not None
    sample = sum((each.sample for each in calibration.samples.conditions), Sample())
    return Added(calibration, calibration.description.images, sample, set_aside)


def _logged(calibration: Calibration, normal: Added, rejected: Added) -> Calibration:
    described = calibration.description
    when = datetime.now(timezone.utc).isoformat(timespec="seconds")
    entry = Update(when, normal.images, rejected.images, described.false_alarm_rate, described.threshold)
    return replace(calibration, description=replace(described, updates=(*described.updates, entry)))


def _given(added: Added, score: Score, *calibrations: Calibration) -> GivenImages | None:
    if not added.images:
        return None
    before, after = (
        float(np.mean(StoredScore(score, each.fitted).of_rows(added.sample.rows) > each.description.threshold))
        for each in calibrations
    )
    return GivenImages(added.images, before, after)


def _require_unchanged(graph: Path, version: str) -> None:
    if sha256(graph) != version:
        raise EdgeoodError(f"Another command changed {graph} meanwhile, so nothing was written. Run this one again.")
