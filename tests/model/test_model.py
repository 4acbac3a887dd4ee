"""Applying, correcting and storing models."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import gpums
from gpums import GpumsError, GpumsWarning, Model
from tests.images import DTYPES, three_phases

IMAGE, TRUTH = three_phases()

# Every later release must read this.
VERSION_1 = """{"format": "gpums-model", "version": 1, "fit_axes": [0], "fit_shape": [2],
"channel_axis": null, "ignore_value": 0, "preparation": [], "fits": [
{"kind": "levels", "thresholds": [40.5], "modes": [20.0, 60.0], "counts": [7, 9], "bandwidth": 8.5,
 "gamma": 5.0, "sweep": {"gammas": [5.0], "correlations": [0.98], "capped": false},
 "dtype": "uint8", "range": [8, 72]},
{"kind": "levels", "thresholds": [10.0, 50.0], "modes": [null, null, null], "counts": [0, 0, 0],
 "bandwidth": null, "gamma": null, "sweep": null, "dtype": null, "range": null}]}"""


def test_format_version_1_opens_whole(tmp_path):
    (tmp_path / "m.json").write_text(VERSION_1)
    model = Model.load(tmp_path / "m.json")
    assert model.apply(np.array([[0, 40, 41], [10, 11, 51]])).tolist() == [[0, 1, 2], [1, 2, 3]]
    expected = json.loads(VERSION_1) | {"version": 2}
    expected["fits"] = [fit | {"margins": None} for fit in expected["fits"]]
    assert json.loads(json.dumps(model.to_dict())) == expected


@pytest.mark.parametrize("per_axis", [None, 1])
@pytest.mark.parametrize("image", [IMAGE, IMAGE / np.float32(7), IMAGE.astype("i8") + 2**62])
def test_a_saved_model_gives_the_same_labels(image, per_axis, tmp_path):
    result = gpums.segment(image, per_axis=per_axis, ignore_value=image.flat[0])
    result.model.save(tmp_path / "m.json")
    loaded = Model.load(tmp_path / "m.json")
    np.testing.assert_array_equal(loaded.apply(image), result.labels)
    np.testing.assert_array_equal(loaded.thresholds, result.model.thresholds)
    np.testing.assert_array_equal(loaded.recount(image).counts, result.model.counts)
    assert [path.name for path in tmp_path.iterdir()] == ["m.json"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "Expecting value"),
        ("[1]", "not a gpums model"),
        (VERSION_1.replace('"version": 1', '"version": 99'), "version 99"),
        (VERSION_1.replace('"counts"', '"tallies"'), "counts"),
        (VERSION_1.replace('"levels"', '"other"'), "other"),
        (VERSION_1.replace("[10.0, 50.0]", "[50.0, 10.0]"), "ascending"),
        (VERSION_1.replace("[40.5]", "[40.5, 41]"), "one more mode"),
        (VERSION_1.replace('"fit_shape": [2]', '"fit_shape": [3]'), "damaged"),
    ],
)
def test_a_bad_model_file_names_the_cause(text, cause, tmp_path):
    (tmp_path / "m.json").write_text(text)
    with pytest.raises(GpumsError, match=f"m.json.*{cause}"):
        Model.load(tmp_path / "m.json")


@given(
    image=hnp.arrays(st.sampled_from(DTYPES[:11]).map(np.dtype), 12),
    thresholds=st.lists(st.floats(allow_nan=False, allow_infinity=False), max_size=4).map(sorted),
)
def test_a_label_counts_the_thresholds_below_the_value(image, thresholds):
    near = [x for x in image[:2].astype(float) if np.isfinite(x)]
    thresholds = sorted([*thresholds, *map(float, near)])
    expected = [np.isfinite(x) * (1 + sum(t < x for t in thresholds)) for x in image.tolist()]
    assert Model.from_thresholds(thresholds).apply(image).tolist() == expected


@pytest.mark.parametrize("thresholds", [[2, 1], [np.nan], [np.inf], ["1"], [[1, 2]], None])
def test_bad_thresholds(thresholds):
    with pytest.raises(GpumsError, match="thresholds"):
        Model.from_thresholds(thresholds)


@pytest.mark.parametrize("per_axis", [None, 0])
def test_merge_gives_a_new_model(per_axis):
    model = gpums.fit(IMAGE, per_axis=per_axis)
    merged = model.merge(2, 1)
    np.testing.assert_array_equal(merged.apply(IMAGE), 1 + (TRUTH == 3))
    np.testing.assert_array_equal(merged.counts[..., 0], model.counts[..., :2].sum(-1))
    assert (model.n_classes, merged.n_classes, model.merge(1, 2, 3).n_classes) == (3, 2, 1)


@pytest.mark.parametrize("classes", [(1, 3), (3, 4), (0, 1), (2,), (2, 2), (1.5, 2)])
def test_bad_merges(classes):
    with pytest.raises(GpumsError, match="classes"):
        gpums.fit(IMAGE).merge(*classes)


def test_data_far_outside_the_fitted_range_warns():
    model = gpums.fit(IMAGE)
    model.apply(IMAGE * 1.2)
    with pytest.warns(GpumsWarning, match="far outside"):
        model.apply(IMAGE * 257.0)


def test_a_model_with_several_fits_needs_a_matching_image():
    model = gpums.fit(IMAGE, per_axis=0)
    assert len(list(model)) == 6
    np.testing.assert_array_equal(model[-1].apply(IMAGE[-1]), TRUTH[-1])
    with pytest.raises(GpumsError, match=r"model\[i\]"):
        model.apply(IMAGE[:5])


def test_a_copy_with_fewer_bits_warns():
    rng = np.random.default_rng(0)
    image = rng.normal(rng.choice([2000, 14000], 9000), 200).astype("u2")
    with pytest.warns(gpums.GpumsWarning, match="nearly all sampled voxels lie outside"):
        gpums.fit(image).apply((image >> 8).astype("u1"))
