import json
import math
from pathlib import Path

import pytest

import mapfold as mf

VERSION_1 = {
    "format": "mapfold-model",
    "version": 1,
    "task": "regression",
    "kind": "tree",
    "classes": None,
    "base": [0],
    "target": {"name": "y", "position": 2, "type": "number"},
    "features": [{"name": "x", "position": 1, "type": "number"}],
    "width": 2,
    "settings": {"max_depth": 20, "min_leaf": 1, "min_gain": 0.0, "bins": 255, "seed": 0},
    "trees": [
        {
            "feature": [0, 0, -1, -1, -1],
            "threshold": [None, 1.5, 0.0, 0.0, 0.0],
            "missing_left": [False, True, False, False, False],
            "left": [1, 3, -1, -1, -1],
            "right": [2, 4, -1, -1, -1],
            "value": [[4.0], [1.5], [9.0], [1.0], [2.0]],
            "rows": [3, 2, 1, 1, 1],
            "gain": [37.5, 0.5, 0.0, 0.0, 0.0],
            "categories": {},
        }
    ],
}


def test_a_model_of_format_version_1_opens_whole(file):
    model = mf.load_model(file("old.json", json.dumps(VERSION_1)))
    assert model.predict({"x": [1.5, 1.6, None]}).tolist() == [1, 2, 9]
    model.save("again.json")
    assert json.loads(Path("again.json").read_text()) == {**VERSION_1, "version": 2}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 99', "upgrade Mapfold"),
        ('"left": [1, 3', '"left": [1, 0', "points to nodes"),
        ('"feature": [0, 0', '"feature": [0, 5', "points to nodes or columns"),
        ("[[4.0], ", "[", "'value' is not well formed"),
        ("}]}", "", "damaged"),
        ("mapfold-model", "other", "not a Mapfold model"),
    ],
)
def test_a_damaged_or_newer_model_is_refused(file, old, new, message):
    with pytest.raises(mf.InputError, match=message):
        mf.load_model(file("model.json", json.dumps(VERSION_1).replace(old, new)))


BOOSTED_1 = {
    **VERSION_1,
    "task": "classification",
    "kind": "boosted",
    "classes": ["no", "yes"],
    "base": [0.5],
    "features": [
        {"name": "colour", "position": 1, "type": "category", "categories": ["blue", "red"]},
        {"name": "day", "position": 3, "type": "date", "date_order": "mdy"},
    ],
    "width": 3,
    "trees": [
        {
            **VERSION_1["trees"][0],
            "feature": [0, 1, -1, -1, -1],
            "threshold": [0.0, 86400.0 * 20, 0.0, 0.0, 0.0],
            "categories": {"0": [1]},
        }
    ],
}


def test_a_model_of_format_version_1_still_tells_2134_from_02134(file):
    model = mf.load_model(file("old.json", json.dumps(BOOSTED_1).replace('"red"', '"02134"')))
    listed, bare, other = model.predict_proba({"colour": ["02134", "2134", "x"], "day": [None] * 3})[:, 1]
    assert listed != bare == other


def test_a_boosted_classifier_of_format_version_1_opens_whole(file):
    model = mf.load_model(file("old.json", json.dumps(BOOSTED_1)))
    shares = model.predict_proba({"colour": ["red", "red", "green"], "day": ["01/02/1970", "02/01/1970", None]})
    assert shares[:, 1].tolist() == pytest.approx([1 / (1 + math.exp(-score)) for score in (1.5, 2.5, 9.5)])
    model.save("again.json")
    features = [BOOSTED_1["features"][0], {**BOOSTED_1["features"][1], "first_year": 1969}]
    assert json.loads(Path("again.json").read_text()) == {**BOOSTED_1, "version": 2, "features": features}


@pytest.mark.parametrize(
    ("old", "new"),
    [('{"0": [1]}', '{"0": [300]}'), ('{"0": [1]}', "{}"), ('["no", "yes"]', '["no", 1]'), ("[0.5]", "[0.5, 1]")],
)
def test_damaged_categories_and_classes_are_refused(file, old, new):
    with pytest.raises(mf.InputError, match="not well formed"):
        mf.load_model(file("model.json", json.dumps(BOOSTED_1).replace(old, new)))
