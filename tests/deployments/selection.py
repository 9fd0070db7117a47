"""The tests of the library that are run again with other packages, or through Connect."""

_ORACLE = "tests/schemes/test_against_oracle.py::test_training_and_serving_follow_the_definitions"
_ACTIVITY = "tests/schemes/test_activity.py::test_training_rows_follow_the_definitions"

AT_THE_FLOORS = [
    "tests/spec/test_spec.py",
    "tests/inprocess/test_base_install.py",
    "tests/inprocess/test_property.py",
    "tests/checks/test_monitoring.py",
    "tests/checks/test_tuning.py",
    "tests/test_sklearn.py",
]
ON_EVERY_RELEASE = [f"{_ORACLE}[spark-as_of, provisional]"]
# It has no `toArrow`, so rows reach the driver by another way.
ON_THE_OLDEST_SPARK = [
    *ON_EVERY_RELEASE,
    "tests/engine/test_differences.py",
    "tests/live/test_live.py::test_a_label_is_not_seen_before_its_time_outside_utc[spark]",
]
_CORE = [
    *ON_EVERY_RELEASE,
    f"{_ORACLE}[spark-kfold, weights, parent]",
    f"{_ORACLE}[spark-permutations]",
    "tests/schemes/test_cases.py",
    "tests/schemes/test_against_oracle.py::test_a_time_in_the_hour_that_the_clocks_skip_keeps_its_place",
    "tests/inputs/test_stability.py::test_no_row_of_an_unstable_frame_sees_itself",
    "tests/inputs/test_folds.py::test_stratified_folds_share_each_label_out_evenly_in_any_row_order",
    "tests/engine/test_long_form.py::test_the_last_of_many_features_gets_what_it_gets_alone_from_a_few_steps[kfold]",
    "tests/engine/test_plans.py::test_an_input_of_many_steps_gives_the_same_tables",
    "tests/store/test_versions.py::test_a_table_of_format_1_serves_and_updates",
]
# Connect limits how deep a plan may be, and reports a conflict of writers in its own way.
THROUGH_CONNECT = [
    *_CORE,
    "tests/engine/test_long_form.py::test_the_longest_chain_of_steps_fits_javas_default_stack[kfold]",
    "tests/store/test_versions.py::test_a_change_drawn_up_from_a_stale_snapshot_is_drawn_up_again",
]
# Spark 3.5 has ANSI mode off, and an older Delta.
ON_SPARK_3_5 = [
    *_CORE,
    "tests/engine/test_plans.py::test_targets_of_very_different_sizes_are_left_out_exactly",
    "tests/store/test_versions.py::test_forget_removes_a_value_from_every_version_cross_and_span",
    "tests/storage/test_tables.py::test_a_table_is_replaced_with_its_schema_its_partitions_and_our_properties",
    f"{_ACTIVITY}[spark-late labels]",
    f"{_ACTIVITY}[spark-in order, between refreshes]",
    f"{_ACTIVITY}[spark-lists in folds]",
    "tests/schemes/test_tallies.py::test_a_card_that_is_tested_many_times_counts_once",
    "tests/schemes/test_tallies.py::test_twenty_years_at_a_half_life_of_an_hour_lose_no_digits",
    "tests/inputs/test_bins.py::test_quantiles_are_exact_and_keep_a_rare_value_apart_from_a_common_one",
]
