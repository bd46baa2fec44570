import json
import shlex
from html.parser import HTMLParser

import networks
import numpy as np
import pytest
from networks import HALF, pictures

import edgeood
from edgeood.calibration.features.store import Store
from edgeood.evaluation.figures import histograms
from edgeood.evaluation.metrics import separation, separation_intervals, share_interval
from edgeood.evaluation.sets import ScoredSet
from edgeood.scores import METHODS
from edgeood.timing import ratio

HOSTILE = "<img src=x onerror=alert(1)> $a_{$ 猫"


@pytest.fixture(scope="module")
def fresh(write_folder):
    return write_folder(*pictures(60, seed=1))


@pytest.fixture(scope="module")
def faded(write_folder):
    """Familiar images with so little contrast lost that only some are caught."""
    return write_folder((pictures(50, seed=2)[0] * 0.7 + 38).astype(np.uint8))


def test_metrics_on_a_case_worked_by_hand():
    # 20 scores 1..20 inside. Outside, 0.5 beats none of them, 18.5 beats 18, and 19.5 and 30 pass the 95% threshold.
    found = separation(np.arange(1.0, 21), np.array([0.5, 18.5, 19.5, 30]))
    precision_at_each_hit = [1 / 1, 2 / 3, 3 / 5, 4 / 24]
    expected = {"auroc": 57 / 80, "tnr_at_95_tpr": 0.5, "fpr95": 0.5, "aupr": np.mean(precision_at_each_hit)}
    assert found == pytest.approx(expected)


def test_the_interval_of_a_share_is_the_binomial_one():
    interval = share_interval(np.arange(400) < 200)
    assert interval == pytest.approx([0.5 - 1.96 * 0.025, 0.5 + 1.96 * 0.025], abs=0.012)
    assert share_interval(np.zeros(400, bool)) == pytest.approx([0, 1.96**2 / (400 + 1.96**2)], abs=1e-5)


@pytest.mark.parametrize("gap", [-9, -2, 0, 2, 9])
def test_every_figure_lies_inside_its_interval(gap):
    random = np.random.default_rng(0)
    inside, outside = random.normal(size=150), random.normal(gap, size=40)
    intervals = separation_intervals(inside, outside)
    for name, figure in separation(inside, outside).items():
        assert 0 <= intervals[name][0] <= figure <= intervals[name][1] <= 1
    if gap == 0:  # Mann and Whitney's variance of the AUROC of two sets that are alike
        assert np.ptp(intervals["auroc"]) == pytest.approx(2 * 1.96 * np.sqrt(191 / (12 * 150 * 40)), rel=0.2)


def test_a_ratio_is_taken_within_each_round():
    assert ratio([2, 20, 200], [1, 10, 100]) == {"median": 2, "low": 2, "high": 2}


def test_evaluate_measures_the_deployed_graph(bundle, fresh, faded, command):
    result = json.loads(command("evaluate", bundle, "--in", fresh, "--ood", faded, fresh, "--json").stdout)
    inside, outside = (edgeood.load(bundle)(each) for each in (fresh, faded))
    assert [each["auroc"] for each in result["ood"]] == pytest.approx(
        [np.mean(outside.ood_score[:, None] > inside.ood_score), 0.5]
    )
    assert result["ood"][0]["detection_rate"] == outside.is_ood.mean()
    assert result["in"]["false_alarm_rate"] == inside.is_ood.mean()
    correct = np.array([f"/{each.label}/" in each.path for each in inside])
    assert result["in"]["accuracy_on_accepted"] == correct[~inside.is_ood].mean()
    assert result["in"]["also_in_calibration"] == 0


def test_calibration_images_among_the_test_images_are_noticed_under_any_name(bundle, write_folder, faded, command):
    mixed = write_folder(np.concatenate([pictures(100)[0][:7], pictures(10, seed=3)[0]]))
    assert "7 of the 17 images" in command("evaluate", bundle, "--in", mixed, "--ood", faded).stderr


@pytest.mark.sweep
def test_compare_ranks_every_method_from_one_pass(cnn, photos, fresh, faded, command, tmp_path, monkeypatch):
    monkeypatch.setenv("EDGEOOD_CACHE", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    seen, append = [], Store.write
    monkeypatch.setattr(
        Store, "write", lambda self, *batch: (seen.append(np.count_nonzero(batch[2]["digest"])), append(self, *batch))
    )
    words = ["--data", photos, "--in", fresh, "--ood", faded, "--mean", 0.5, "--std", "1/2", "--json"]
    result = json.loads(command("compare", cnn, *words).stdout)
    assert sum(seen) == 100 + 60 + 50
    assert {each["method"] for each in result["methods"]} == set(METHODS)
    caught = [each["caught"] for each in result["methods"]]
    assert caught == sorted(caught, reverse=True)

    assert command(*shlex.split(result["command"])[1:]).exit_code == 0
    deployed = edgeood.evaluate("out", fresh, faded)
    assert deployed["method"] == result["best"]
    assert deployed["ood"][0]["auroc"] == pytest.approx(result["methods"][0]["auroc"], abs=1e-3)


def test_evaluate_needs_no_ood_set_and_gives_false_alarms_by_class(bundle, fresh, tmp_path, command):
    flagged = [edgeood.load(bundle)(fresh / name).is_ood.mean() for name in "01234"]
    result = edgeood.evaluate(bundle, fresh, report=tmp_path / "report.html")
    assert {each.name: each.false_alarm_rate for each in result.inside.by_class} == dict(
        zip("01234", flagged, strict=True)
    )
    lines = command("evaluate", bundle, "--in", fresh).stdout.splitlines()
    assert ["Set", "Images", "Flagged"] in map(str.split, lines)
    assert any(line.startswith("False alarms by true class") for line in lines)


def test_compare_ranks_at_the_asked_rate_and_shows_each_set(export, cnn, photos, fresh, faded, command):
    words = ["--data", photos, "--in", fresh, "--ood", faded, photos, "--mean", 0.5, "--std", 0.5, "--methods", "msp"]
    (ranked,) = json.loads(command("compare", cnn, *words, "--false-alarm-rate", 0.3, "--json").stdout)["methods"]
    inside, outside = (
        edgeood.load(export(cnn, photos, method="msp", **HALF))(each).ood_score for each in (fresh, faded)
    )
    assert ranked["ood"][0]["caught"] == np.mean(outside > np.sort(inside)[41])  # 18 of the 60 lie above
    assert f"Set 1 is {faded};" in command("compare", cnn, *words).stdout


def test_a_few_huge_scores_do_not_squeeze_the_histogram():
    scores = [np.r_[np.linspace(0, 1, 98), 1e38, 1e6], np.full(10, 1e38)]
    sets = [ScoredSet("set", None, None, each, None, None, None, len(each)) for each in scores]
    top, bottom = histograms(sets, 0.95).axes
    assert top.get_xlim()[1] < 2.5
    assert bottom.get_title("right") == "100% higher still →"


def test_compare_says_why_a_method_does_not_apply(save):
    g = networks.Graph(["N", 3, 16, 16])
    g.Flatten(g.GlobalAveragePool(g.conv(networks.cnn_body(g, g.input), 24, 5)), name="scores")
    sets = [pictures(30, seed=seed)[0] for seed in range(3)]
    result = edgeood.compare(save(g.model(scores=["N", 5])), *sets, methods=["msp", "react"], **HALF)
    assert (result["best"], list(result["not_applicable"])) == ("msp", ["react"])


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.sources, self.text = [], ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.mark.sweep
@pytest.mark.parametrize(
    "options",
    [{}, {"method": "gram", "precision": "int8"}, {"method": "clipped-projection", "input": "uint8"}],
    ids=str,
)
def test_the_report_is_self_contained_and_names_stay_text(export, cnn, photos, fresh, tmp_path, options):
    classes = [f"{HOSTILE} {index}" for index in range(5)]
    out = export(cnn, photos, classes=classes, **options, **HALF)
    edgeood.evaluate(out, fresh, {HOSTILE: pictures(20, seed=5)[0]}, report=tmp_path / "report.html")
    page = Page(tmp_path / "report.html")
    kinds = [source.partition(";")[0] for source in page.sources]
    assert set(kinds) == {"data:image/svg+xml", "data:image/jpeg"}
    assert kinds.count("data:image/svg+xml") == 4
    assert f"Worst misses in {HOSTILE}" in page.text
    assert any(name in page.text for name in classes)


def test_compare_writes_a_report_too(cnn, photos, fresh, faded, tmp_path):
    edgeood.compare(cnn, photos, fresh, faded, methods=["knn", "cosine"], report=tmp_path / "report.html", **HALF)
    assert "The trajectories are those of cosine" in Page(tmp_path / "report.html").text
