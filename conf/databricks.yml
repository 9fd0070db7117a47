# A Databricks Asset Bundle. From this folder: databricks bundle deploy --var input=main.sales.transactions
bundle:
  name: outfold

sync:
  paths: [..]

variables:
  input:
    description: The table of labelled rows
  schema:
    description: The catalog and schema to write to
    default: main.outfold

artifacts:
  outfold:
    type: whl
    path: ..
    build: python -m build --wheel

resources:
  jobs:
    outfold_daily:
      name: outfold daily
      max_concurrent_runs: 1
      schedule:
        quartz_cron_expression: 0 0 2 * * ?
        timezone_id: UTC
      environments:
        - environment_key: outfold
          spec:
            environment_version: "4"
            # The bare wheel: its `spark` extra would replace the platform's own pyspark.
            dependencies: [../dist/*.whl]
      tasks:
        - task_key: fit
          environment_key: outfold
          max_retries: 2
          python_wheel_task:
            package_name: outfold
            entry_point: task
            named_parameters:
              command: fit
              conf: ${workspace.file_path}/conf/flights_as_of.yml
              input: table:${var.input}
              train: table:${var.schema}.train
              rates: table:${var.schema}.rates
              as-of: "{{job.trigger.time.iso_date}}"
              version: "{{job.trigger.time.iso_date}}"
        - task_key: audit
          depends_on: [{task_key: fit}]
          environment_key: outfold
          python_wheel_task:
            package_name: outfold
            entry_point: task
            named_parameters:
              command: audit
              conf: ${workspace.file_path}/conf/flights_as_of.yml
              train: table:${var.schema}.train
              rates: table:${var.schema}.rates
        - task_key: promote
          depends_on: [{task_key: audit}]
          environment_key: outfold
          python_wheel_task:
            package_name: outfold
            entry_point: task
            named_parameters:
              command: promote
              rates: table:${var.schema}.rates
              version: "{{job.trigger.time.iso_date}}"
