"""Which tests `.ci/run` takes beyond those of `make test`. `make test-wide` runs all the others.

A pattern matches the start of a test's id below `tests/`, and `*` stands for any text. `conftest.py` applies the lists
under `--tier`, and fails if a pattern matches no test. A new slow test runs in CI on the embedded engine. A new test
runs there on Spark only if it is marked `short`, is quick and `spark_only`, or is listed here.
"""

import re

_ORACLE = "schemes/test_against_oracle.py::test_training_and_serving_follow_the_definitions"

# On real Spark: every scheme and verb, and one run against each server.
ON_SPARK = [
    f"{_ORACLE}[kfold, crosses and parents]",
    f"{_ORACLE}[kfold, classes of entities]",
    f"{_ORACLE}[permutations]",
    f"{_ORACLE}[order with ties, classes]",
    f"{_ORACLE}[leave one out, weights]",
    f"{_ORACLE}[as_of, provisional]",
    "schemes/test_activity.py::test_training_rows_follow_the_definitions[in order, between refreshes]",
    "schemes/test_activity.py::test_training_rows_follow_the_definitions[late labels]",
    "schemes/test_activity.py::test_training_rows_follow_the_definitions[lists in folds]",
    "inprocess/test_property.py::test_on_the_session[4]",
    "test_spark_defaults.py::test_a_stored_update_serves_by_the_definitions",
    "test_nesting.py::test_an_outer_fold_is_a_fit*[weights and a parent]",
    "test_nesting.py::test_walk_forward*[rates that move]",
    "test_pipeline.py::test_later_stages_learn_nothing_from_a_noise_id",
    "checks/test_checks.py::test_tune_smooths_noise_away",
    "jobs/test_jobs.py::test_a_version_goes_from_fit_to_serving",
    "jobs/test_jobs.py::test_audit_and_monitor_pass_a_fit",
    "jobs/test_daily_loop.py::test_forget_prune_and_show",
    "storage/test_location.py::test_a_catalog_table_takes",
    "formats/test_tables.py::test_a_catalog_table_keeps",
    "serving/test_commands.py::test_export_writes_a_feature_table",
    "rates/test_publishing.py::test_each_change_in_delta_reaches_the_warehouse*postgres",
    "live/test_commands.py::test_a_stream_loses_and_doubles_nothing",
    "deployments/test_airflow.py",
    "deployments/test_azure_and_gcs.py::test_the_embedded_engine_runs_the_daily_loop[azure]",
    "deployments/test_azure_and_gcs.py::test_a_reader_never_finds_half*[azure]",
    "deployments/test_azure_and_gcs.py::test_the_blobs_that_hadoop_stores",
    "deployments/test_azure_and_gcs.py::test_a_sas_token",
    "deployments/test_databricks.py::test_the_publish_task",
    "deployments/test_cluster.py",
    "deployments/test_connect.py::test_a_file_is_fitted",
    "deployments/test_s3.py::test_a_job_whose_store_dies",
    "deployments/test_s3.py::test_the_embedded_engine_runs_the_daily_loop",
    "deployments/test_installs.py::test_every_extra_can_be_installed",
    "deployments/test_installs.py::test_with_only_the_local_extra",
]

# The slow tests that CI leaves out on the embedded engine, where it runs all others.
NOT_EMBEDDED = [
    "live/test_replay.py::test_a_replay_from_an_engines_state*[also",
    "store/test_segments.py::test_stored_updates_equal_a_fit*[windows that shrink]",
    "serving/test_tools.py::test_dbt",
    "serving/test_tools.py::test_feast",
    "test_examples.py::test_a_notebook_runs",
    "rates/test_publishing.py::test_postgresql_is_not_waited_for",
    "warehouses/test_publish.py::test_a_publish_that_is_killed",
    "warehouses/test_publish.py::test_a_transaction_that_fails",
    "warehouses/test_publish.py::test_what_is_not_its_own",
    "warehouses/test_publish.py::test_a_table_of_the_last_release",
    "warehouses/test_publish.py::test_a_bigquery_job",
    "warehouses/test_publish.py::test_a_rate_limit",
    "warehouses/test_publish.py::test_a_warehouse_that_falls_silent",
    "warehouses/test_sql.py::test_the_plain_sql",
    "warehouses/test_sql.py::test_normalized_text",
    "warehouses/test_sql.py::test_the_point_in_time_sql*None]",
    "warehouses/test_sql.py::test_lists",
    "warehouses/test_sql.py::test_googlesql",
]

PATTERNS = ON_SPARK + NOT_EMBEDDED


def matches(pattern, test_id):
    return re.match(".*".join(map(re.escape, f"tests/{pattern}".split("*"))), test_id) is not None


def tier_of(test_id, marks, engine):
    """`quick` for `make test`, `ci` for the rest of `.ci/run`, `wide`, or None if the test is not for this engine."""
    if engine == "embedded":
        if "spark_only" in marks:
            return None
        if "slow" not in marks:
            return "quick"
        if matches("deployments/", test_id) and "embedded_only" not in marks:
            return None  # these choose their own engines, and run with Spark's tests
        return "wide" if _is_listed(test_id, NOT_EMBEDDED) else "ci"

    if "embedded_only" in marks:
        return None
    if "short" in marks:
        return "quick"
    runs_nowhere_else = "spark_only" in marks and "slow" not in marks
    return "ci" if runs_nowhere_else or _is_listed(test_id, ON_SPARK) else "wide"


def _is_listed(test_id, patterns):
    return any(matches(pattern, test_id) for pattern in patterns)
