import numpy as np
import pytest
from networks import HALF, normalised, pictures

import edgeood
from edgeood.data.labels.class_lists import read_classes
from edgeood.data.labels.classes import Classes

NAMES = ["cat", "sea lion", "Äpfel", "猫", "dog"]


@pytest.fixture(scope="module")
def by_name(write_folder):
    frames, labels = pictures(40)
    folders = ["CAT", "sea_lion", "A\u0308pfel", "猫", "dog"]  # as macOS stores the umlaut
    return write_folder(frames, [folders[label] for label in labels])


def test_folders_that_name_classes_are_true_labels(detector, cnn, by_name):
    found = detector(cnn, by_name, classes=NAMES, **HALF)
    assert found.description.labels.startswith("true")
    assert found(pictures(5)[0]).label == NAMES


def test_other_folders_fall_back_to_predictions_and_say_why(detector, cnn, by_name):
    assert detector(cnn, by_name, **HALF).description.labels.startswith(
        "predicted, since no class of the model is named"
    )
    with pytest.raises(edgeood.EdgeoodError, match="Cannot use true labels"):
        detector(cnn, by_name, labels="true", **HALF)


def test_a_wrong_class_order_or_preprocessing_stops_the_export(export, cnn, by_name):
    with pytest.raises(edgeood.EdgeoodError, match=r"chance is 20\.0%"):
        export(cnn, by_name, classes=NAMES[1:] + NAMES[:1], **HALF)
    with pytest.raises(edgeood.EdgeoodError, match="preprocessing is wrong"):
        export(cnn, by_name, classes=NAMES, mean=[0], std=[1 / 255])


def test_labels_outside_the_classes_are_refused(export, cnn):
    frames, labels = pictures(20)
    with pytest.raises(edgeood.EdgeoodError, match="run from 1 to 5"):
        export(cnn, (normalised(frames), labels + 1))


def test_a_generator_is_read_once_and_loses_no_batch(detector, cnn):
    frames, labels = pictures(60)
    batches = ((normalised(frames[i : i + 7]), labels[i : i + 7]) for i in range(0, 60, 7))
    streamed, whole = detector(cnn, batches, **HALF), detector(cnn, (normalised(frames), labels), **HALF)
    assert streamed.description.images == 60
    np.testing.assert_allclose(streamed(frames).ood_score, whole(normalised(frames)).ood_score, atol=1e-3)


@pytest.mark.parametrize("text", ["a\nb c\n", "\ufeffa\r\nb c\r\n", "\n a \n\nb c\t\n\n", "a\rb c"])
def test_a_class_file_reads_the_same_however_it_was_saved(tmp_path, text):
    (tmp_path / "classes.txt").write_bytes(text.encode())
    assert read_classes(tmp_path / "classes.txt").names == ("a", "b c")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a\nb\n\na\nc\nd", "Classes 0 and 2 are both named 'a'"),
        (b"a\nb\n", "lists 2 names, but the model has 5"),
        (b"\n", "empty"),
        ("a\nb".encode("utf-16"), "UTF-8"),
        ("a\nb".encode("utf-16-le"), "UTF-8"),
    ],
)
def test_a_bad_class_file_is_explained(cnn, tmp_path, content, message):
    (tmp_path / "classes.txt").write_bytes(content)
    with pytest.raises(edgeood.EdgeoodError, match=message):
        edgeood.inspect(cnn, classes=tmp_path / "classes.txt")


def test_a_name_that_two_classes_share_names_neither():
    classes = Classes(("crane", "tench", "crane"), (("n1", "n2", "n3"),))
    assert classes.indices(["crane", "tench", "n3"]) == [None, 1, 2]


@pytest.mark.parametrize("names", [["ant", "bee", "cat", "dog", "eel"], ["1", "2", "3", "4", "5"]])
def test_numbered_classes_take_the_names_of_folders_that_the_predictions_confirm(detector, cnn, write_folder, names):
    frames, labels = pictures(100)
    found = detector(cnn, write_folder(frames, ["unknown"] * 5 + [names[each] for each in labels[5:]]), **HALF)
    assert list(found.description.classes.names) == names
    assert found.description.labels.startswith("true")


def test_folders_in_another_order_name_no_class(detector, cnn, write_folder, caplog):
    frames, labels = pictures(100)
    found = detector(cnn, write_folder(frames, [["bee", "ant", "cat", "dog", "eel"][each] for each in labels]), **HALF)
    assert found.description.classes.names == tuple("01234")
    assert "do not follow the folders' order" in caplog.text
