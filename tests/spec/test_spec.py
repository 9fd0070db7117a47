import pytest

from outfold import OutfoldError, Spec
from outfold.spec.plan import Plan

BASE = {"target": "y", "task": "binary", "id": "id", "features": ["k"]}
TIMED = {"kind": "as_of", "time": "t", "delay": "1d", "refresh": "1d"}


def test_defaults_are_five_folds_auto_and_two_outputs():
    spec = Spec(**BASE)
    assert (spec.scheme.kind, spec.scheme.folds, spec.scheme.seed) == ("kfold", 5, 0)
    assert (Plan.of(spec).aggregates["k"].smoothing, spec.outputs) == ("auto", ("te", "freq"))


@pytest.mark.parametrize("scheme", [TIMED, {"kind": "ordered", "order": "t"}])
def test_m_is_20_where_auto_would_read_the_future(scheme):
    spec = Spec(**BASE, scheme=scheme)
    assert Plan.of(spec).aggregates["k"].smoothing == 20


def test_added_columns_are_named_after_feature_output_and_class():
    spec = Spec(**BASE | {"task": "multiclass", "features": [{"columns": ["a", "b"]}]})
    assert [added.name for added in Plan.of(spec).columns({"": ["x", "y"]})] == ["a_b_te_x", "a_b_te_y", "a_b_freq"]


def test_targets_and_horizons_are_named_only_where_there_are_several():
    def names(**changes):
        spec = Spec(**BASE | {"outputs": "te"} | changes)
        assert Spec(**spec.stored()) == spec == spec.replace()
        return [added.name for added in Plan.of(spec).columns()] + [*Plan.of(spec).markers]

    assert names(scheme=TIMED | {"window": ["7d"]}) == ["k_te", "label_known"]
    assert names(scheme=TIMED | {"window": ["7d", None], "half_life": ["30d"]})[:3] == [
        *("k_te_7d", "k_te_all", "k_te_hl30d")
    ]
    two = {"target": None, "targets": ["y", {"target": "z", "name": "lost"}], "prefix": "v2"}
    assert names(**two) == ["v2_k_y_te", "v2_k_lost_te", "v2_fold"]
    assert names(**two, scheme=TIMED)[2:] == ["v2_y_label_known", "v2_lost_label_known"]


def test_a_job_file_gets_the_new_defaults_and_must_give_a_refresh(tmp_path):
    path, job = tmp_path / "job.yml", "{input: a.csv, target: y, task: binary, features: [k], scheme: %s}"
    path.write_text(job % "{kind: as_of, time: t, delay: 1d, refresh: 0s}")
    assert Spec.from_yaml(path).outputs == ("te", "freq")
    path.write_text(job % "{kind: as_of, time: t, delay: 1d}")
    with pytest.raises(OutfoldError, match="Set `refresh`"):
        Spec.from_yaml(path)


def test_model_copy_is_honoured_in_every_strand_and_checked():
    spec = Spec(**BASE, scheme=TIMED | {"window": ["7d", "all"]})
    assert [each.smoothing for each in Plan.of(spec.model_copy(update={"smoothing": 100})).aggregates.values()] == [
        100,
        100,
    ]
    assert spec.model_copy() == spec.model_copy(deep=True) == spec
    one_window = spec.model_copy(update={"scheme": spec.scheme.model_copy(update={"window": ["7d"]})})
    assert one_window == Spec(**BASE, scheme=TIMED | {"window": "7d"})
    with pytest.raises(OutfoldError, match="Did you mean 'smoothing'"):
        spec.model_copy(update={"smothing": 100})
    with pytest.raises(OutfoldError, match="Set `refresh`"):
        spec.scheme.model_copy(update={"refresh": None})


def test_a_column_may_be_named_by_a_number():
    assert Plan.of(Spec(**BASE | {"features": [2024, {"columns": [2025, "k"]}]})).level_columns == ["2024", "2025", "k"]


def test_a_spec_survives_yaml_in_which_yes_is_text(tmp_path):
    path = tmp_path / "spec.yml"
    path.write_bytes(b"\xef\xbb\xbftarget: y\r\ntask: binary\r\nid: id\r\nfeatures: [k]\r\npositive: yes\r\n")
    assert Spec.from_yaml(path) == Spec(**BASE, positive="yes")


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"smothing": 1}, "Did you mean 'smoothing'"),
        ({"scheme": {"fold": 3}}, "Did you mean 'folds'"),
        ({"scheme": {"kind": "random"}}, "kfold"),
        ({"task": None}, "`task`"),
        ({"smoothing": -1}, "0 or more"),
        ({"smoothing": float("nan")}, "0 or more"),
        ({"scheme": {"folds": 1}}, "folds"),
        ({"scheme": {"folds": 51}}, "50"),
        ({"features": []}, "empty"),
        ({"features": [f"c{at}" for at in range(501)]}, "limit of 500"),
        ({"features": ["k", "K"]}, "collides"),
        ({"features": ["y"]}, "leaks"),
        ({"features": [{"column": "k", "parent": "k"}]}, "twice"),
        ({"entity": "k"}, "also the `entity`"),
        ({"scheme": {"group": "k"}}, "also the `scheme.group`"),
        ({"entity": "who", "weight": "w"}, "Keep one"),
        ({"entity": "who", "scheme": "ordered"}, "needs `kfold` or `as_of`"),
        ({"entity": "who", "scheme": TIMED | {"half_life": "1d"}}, "nothing to weigh"),
        ({"scheme": TIMED | {"window": "9d", "half_life": ["1d", "2d"]}}, "write both as lists"),
        ({"scheme": TIMED | {"window": ["7d", "0s"]}}, "`window` is 0"),
        ({"scheme": TIMED | {"window": ["7d", "7d"]}}, "'7d' twice"),
        ({"scheme": TIMED | {"window": []}}, "90d"),
        ({"scheme": TIMED | {"half_life": "all"}}, "90d"),
        ({"scheme": TIMED | {"window": "7d", "shrink_to_longer": True}}, "several windows"),
        ({"features": [{"column": "k", "window": "7d"}]}, "no meaning under `kfold`"),
        ({"targets": ["z"]}, "Keep one"),
        ({"target": None, "targets": ["y", "y"]}, "another `name`"),
        ({"target": None, "targets": ["y", "k"]}, "holds the target 'k'"),
        ({"target": None, "targets": ["y", "z"], "scheme": {"stratify": True}}, "share their folds"),
        ({"target": None, "targets": ["y", {"target": "z", "delay": None}], "scheme": TIMED}, "set for all"),
        ({"trials": "shown", "task": "regression"}, "counts the successes"),
        ({"trials": "y"}, "holds the target"),
        ({"scheme": TIMED, "smoothing": "auto"}, "outfold tune"),
        ({"scheme": {"kind": "as_of", "time": "t", "refresh": "1d"}}, "`delay`"),
        ({"scheme": {"kind": "as_of", "time": "t", "delay": "1d"}}, "Set `refresh`"),
        ({"scheme": TIMED | {"window": "3 months"}}, "90d"),
        ({"scheme": TIMED | {"provisional": 0}}, "label_time"),
        ({"scheme": {"kind": "ordered", "order": "t", "permutations": 2}}, "permutations"),
        ({"noise": 0.1, "outputs": ["te", "sum"]}, "give away"),
        ({"task": "regression", "outputs": ["woe"]}, "no odds"),
        ({"task": "regression", "scheme": {"stratify": True}}, "stratify"),
        ({"task": "multiclass", "prior": 0.5}, "several classes"),
        ({"scheme": TIMED | {"label_time": "y"}}, "holds the target"),
        ({"prior": 2}, "0 to 1"),
    ],
)
def test_an_unsound_spec_is_refused_with_the_reason(changes, words):
    with pytest.raises(OutfoldError, match=words):
        Spec(**BASE | changes)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"a: [", "not valid YAML"),
        (b"a: 1\na: 2", "duplicate"),
        (b"- a", "key: value"),
        (b"a: \xe9", "UTF-8"),
        (b"#" * 1_000_001, "limit"),
    ],
    ids=["broken", "repeated key", "a list", "not UTF-8", "huge"],
)
def test_a_bad_file_is_refused_with_the_reason(tmp_path, content, words):
    (tmp_path / "spec.yml").write_bytes(content)
    with pytest.raises(OutfoldError, match=words):
        Spec.from_yaml(tmp_path / "spec.yml")


def test_all_of_a_specs_mistakes_are_reported_at_once():
    features = [{"column": "a", "bin": 4}, {"name": "b"}]
    with pytest.raises(OutfoldError) as refusal:
        Spec(target="y", features=features, scheme="as_of", smothing=3, min_count=0)
    lines = str(refusal.value).splitlines()
    wanted = ["'smothing'", "'bin'", "`column`", "`time` is", "`min_count`", "`task` is", "`refresh`", "`delay`"]
    assert [sum(word in line for line in lines) for word in wanted] == [1] * len(lines)

    with pytest.raises(OutfoldError, match=r"(?s)looks back.*`task` is required.*holds the target"):
        Spec(target="y", features="y", outputs="count")


def test_a_notebook_shows_what_a_spec_adds():
    shown = Spec(target="y", task="binary", features=[{"column": "<b>", "split": "|", "pool": "max"}])._repr_html_()
    assert "items of &lt;b&gt;" in shown
    assert "&lt;b&gt;_te_max, &lt;b&gt;_freq_max" in shown


def test_a_cross_shrinks_toward_its_parents_and_not_toward_its_own_first_columns():
    cross = {"columns": ["k", "j"], "parent": ["town", "state"]}
    (feature,) = Spec(target="y", task="binary", features=[cross]).features
    assert [tier.columns for tier in feature.tiers] == [("state",), ("state", "town"), ("state", "town", "k", "j")]
