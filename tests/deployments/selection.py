"""The tests of the library that are run again on other engines."""

_ORACLE = "tests/schemes/test_against_oracle.py::test_training_and_serving_follow_the_definitions"

FEW = [f"{_ORACLE}[kfold, weights, parent]", f"{_ORACLE}[as_of, provisional]"]
LIBRARY = [
    *FEW,
    f"{_ORACLE}[permutations]",
    "tests/schemes/test_cases.py",
    "tests/schemes/test_against_oracle.py::test_a_time_in_the_hour_that_the_clocks_skip_keeps_its_place",
    "tests/inputs/test_stability.py::test_no_row_of_an_unstable_frame_sees_itself",
    "tests/schemes/test_against_oracle.py::test_splitting_busy_levels_changes_nothing[as_of, refresh and lag]",
    "tests/inputs/test_folds.py::test_stratified_folds_share_each_label_out_evenly_in_any_row_order",
    "tests/engine/test_long_form.py::test_busy_levels_are_split_and_null_stays_apart_from_empty_text",
    "tests/engine/test_long_form.py::test_the_last_of_many_features_gets_what_it_gets_alone_from_a_few_steps[kfold]",
    "tests/engine/test_long_form.py::test_the_longest_chain_of_steps_fits_javas_default_stack[kfold]",
    "tests/engine/test_plans.py::test_an_input_of_many_steps_gives_the_same_tables",
    "tests/engine/test_plans.py::test_targets_of_very_different_sizes_are_left_out_exactly",
    "tests/test_nesting.py::test_walk_forward_trains_on_known_labels_and_validates_up_to_the_next_cut",
    "tests/rates/test_versions.py::test_forget_removes_a_value_from_every_version_cross_and_span",
    "tests/rates/test_versions.py::test_a_change_drawn_up_from_a_stale_snapshot_is_drawn_up_again",
    "tests/rates/test_versions.py::test_a_table_of_format_1_serves_and_updates",
]
