"""The tests of the library that are run again on other engines."""

LIBRARY = [
    "-m",
    "slow or not slow",
    "tests/schemes/test_cases.py",
    "tests/schemes/test_against_oracle.py::test_training_and_serving_follow_the_definitions[kfold, weights, parent]",
    "tests/schemes/test_against_oracle.py::test_training_and_serving_follow_the_definitions[permutations]",
    "tests/schemes/test_against_oracle.py::test_splitting_busy_levels_changes_nothing[as_of, refresh and lag]",
    "tests/inputs/test_folds.py::test_stratified_folds_share_each_label_out_evenly_in_any_row_order",
    "tests/engine/test_long_form.py::test_busy_levels_are_split_and_null_stays_apart_from_empty_text",
    "tests/engine/test_long_form.py::test_the_last_of_many_features_gets_what_it_gets_alone_from_a_few_steps[kfold]",
    "tests/engine/test_long_form.py::test_the_longest_chain_of_steps_fits_javas_default_stack[kfold]",
    "tests/engine/test_plans.py::test_an_input_of_many_steps_gives_the_same_tables",
    "tests/engine/test_plans.py::test_targets_of_very_different_sizes_are_left_out_exactly",
    "tests/schemes/test_references.py::test_nested_equals_scikit_learn_fitted_inside_each_outer_fold",
    "tests/rates/test_versions.py::test_forget_removes_a_value_from_every_version_cross_and_span",
    "tests/rates/test_versions.py::test_a_change_drawn_up_from_a_stale_snapshot_is_drawn_up_again",
    "tests/rates/test_versions.py::test_a_table_of_format_1_serves_and_updates",
]
