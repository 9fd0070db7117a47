"""The tests of the library that are run again on other engines."""

_ORACLE = "tests/schemes/test_against_oracle.py::test_training_and_serving_follow_the_definitions"

ON_EVERY_RELEASE = [f"{_ORACLE}[as_of, provisional]"]
_CORE = [
    *ON_EVERY_RELEASE,
    f"{_ORACLE}[kfold, weights, parent]",
    f"{_ORACLE}[permutations]",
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
# Spark 3.5 has ANSI mode off, and an older Delta. It comes with the oldest pyarrow, pandas and NumPy.
ON_SPARK_3_5 = [
    *_CORE,
    "tests/engine/test_plans.py::test_targets_of_very_different_sizes_are_left_out_exactly",
    "tests/store/test_versions.py::test_forget_removes_a_value_from_every_version_cross_and_span",
    "tests/storage/test_replacing.py",
    "tests/schemes/test_activity.py::test_training_rows_follow_the_definitions[late labels]",
    "tests/schemes/test_activity.py::test_training_rows_follow_the_definitions[in order, between refreshes]",
    "tests/schemes/test_activity.py::test_training_rows_follow_the_definitions[lists in folds]",
    "tests/schemes/test_tallies.py::test_a_card_that_is_tested_many_times_counts_once",
    "tests/schemes/test_tallies.py::test_twenty_years_at_a_half_life_of_an_hour_lose_no_digits",
    "tests/inputs/test_bins.py::test_quantiles_are_exact_and_keep_a_rare_value_apart_from_a_common_one",
    "tests/inputs/test_local_rows.py::test_every_scheme_follows_the_definitions_in_the_frames_own_order[pandas]",
    "tests/inprocess/test_base_install.py::test_many_blocks_of_lists_get_what_their_exploded_rows_do",
]
