"""Class lists as tools and people write them."""

import json

import pytest
from networks import HALF, pictures

import edgeood
from edgeood.data.labels.class_lists import read_classes

NAMES = ("zero", "one, alone", "no")
FORMS = {
    "a.txt": [
        "0 zero\n1 one, alone\n2 no",
        "2\tno\n1\tone, alone\n0\tzero\n",
        "1. zero\n2. one, alone\n3. no",
        '0,zero\n1,"one, alone"\n2,no',
        "0: 'zero',\n1: 'one, alone',\n2: 'no'",
        "no 2\none, alone 1\nzero 0",
        '"zero"\n"one, alone"\n"no"',
        "'zero',\n'one, alone',\n'no',",
        "{0: 'zero',\n 1: 'one, alone',\n 2: 'no'}",
        '["zero", "one, alone", "no"]',
        'zero, "one, alone", no',
        "n01440764 zero\nn01443537 one, alone\nn01484850 no",
    ],
    "a.csv": [
        'id,name\r\n2,no\r\n1,"one, alone"\r\n0,zero\r\n,\r\n',
        "\ufeffKlasse;Nummer\nno;2\none, alone;1\nzero;0",
        'index,mid,display_name\n0,/m/a,zero\n1,/m/b,"one, alone"\n2,/m/c,no',
        ',0\n0,zero\n1,"one, alone"\n2,no',
        'name,images,id\nno,40,2\nzero,35,0\n"one, alone",7,1',
        'sep=,\nOur classes,\n,\nid,name\n0,zero\n1,"one, alone"\n2,no',
        'label\nzero\n"one, alone"\nno',
        "zero\none, alone\nno",
    ],
    "a.json": [
        json.dumps(each)
        for each in (
            NAMES,
            {"2": "no", "1": "one, alone", "0": "zero"},
            {"no": 2, "one, alone": 1, "zero": 0},
            {"model_type": "vit", "id2label": dict(enumerate(NAMES))},
            {index: [f"n{index}", name] for index, name in enumerate(NAMES)},
        )
    ],
    "data.yaml": [
        "path: ../set\nnc: 3\nnames: [zero, 'one, alone', no]",
        "# classes\nnames:\n  2: no\n  0: zero\n  1: one, alone\ndownload: |\n  print(1)",
    ],
}


def read(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    return read_classes(tmp_path / name)


@pytest.mark.parametrize(("name", "text"), [(name, text) for name, texts in FORMS.items() for text in texts])
def test_every_form_gives_the_names_in_the_order_of_the_logits(tmp_path, name, text):
    assert read(tmp_path, name, text).names == NAMES


@pytest.mark.parametrize(
    "names",
    [
        ("20 km/h", "30 km/h", "50 km/h"),
        ("1 star", "2 stars", "3 stars"),
        ("grade 0", "grade 2", "grade 1"),
        ("10", "0", "1"),
        ("1.5 mm", "2.5 mm"),
        ("0.5 mm", "1.0 cm"),
        ("tench, Tinca tinca", "goldfish, Carassius auratus"),
        ("[none]", "[some]"),
        ("name", "date"),
    ],
)
def test_names_that_only_look_like_a_format_stay_as_they_are(tmp_path, names):
    assert read(tmp_path, "a.txt", "\n".join(names)).names == names


def test_digits_as_names_are_told_from_indices(tmp_path):
    assert read(tmp_path, "a.json", '{"1": 0, "2": 1, "0": 2}').names == ("1", "2", "0")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.txt", "0 a\n1 b\n3 c", "one index"),
        ("a.txt", "0 a\n1 b\n1 c", "one index"),
        ("a.csv", "id,name\n0,a\n2,b", "one index"),
        ("a.csv", "0,a,x\n1,b,y", "which column"),
        ("a.csv", "id,name\n0,a\n1,\n2,c", "has no name"),
        ("a.json", '{"0": "a", "2": "b"}', "no list of class names"),
        ("a.json", '["a", ', "Cannot read"),
        ("a.yaml", "train: images", "no list of class names"),
        ("a.txt", "a\n" * 5_000_001, "past the limit"),
    ],
    ids=lambda each: each[:20],
)
def test_an_ambiguous_list_is_refused(tmp_path, name, text, message):
    with pytest.raises(edgeood.EdgeoodError, match=message):
        read(tmp_path, name, text)


def test_a_long_list_may_have_two_cranes(tmp_path):
    names = [f"class{index}" for index in range(1000)]
    names[134] = names[517] = "crane"
    assert read(tmp_path, "a.txt", "\n".join(names)).names == tuple(names)


def test_a_list_sorted_by_name_labels_rightly_and_its_order_is_checked(cnn, write_folder, tmp_path):
    words, (frames, labels) = ["zero", "one", "two", "three", "four"], pictures(100)
    folder = write_folder(frames, [words[each] for each in labels])
    (tmp_path / "right.txt").write_text("\n".join(f"{words.index(each)} {each}" for each in sorted(words)))
    assert edgeood.export(cnn, folder, tmp_path, classes=tmp_path / "right.txt", **HALF).labels.startswith("true")
    assert edgeood.load(tmp_path)(frames[:5]).label == words
    (tmp_path / "wrong.txt").write_text("\n".join(f"{index} {each}" for index, each in enumerate(sorted(words))))
    with pytest.raises(edgeood.EdgeoodError, match="class order"):
        edgeood.export(cnn, folder, tmp_path, classes=tmp_path / "wrong.txt", **HALF)
