# A Databricks Asset Bundle. Each night it brings the rates and the training table up to date. The first run is a fit.
# From this folder: databricks bundle deploy --var input=main.sales.history,batch=main.sales.yesterday,warehouse=URL
bundle:
  name: outfold

sync:
  paths: [..]

variables:
  input:
    description: The Delta table of labelled rows, best with its change data feed switched on
  batch:
    description: A table or a view of the last day's rows, to monitor
  warehouse:
    description: The URL to publish to, with no secret in it
  secret_scope:
    description: The secret scope that holds its secret, under a key such as PGPASSWORD
    default: outfold
  driver:
    description: The package of that warehouse's driver
    default: adbc-driver-postgresql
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
            dependencies: [../dist/*.whl, "${var.driver}"]
      tasks:
        - task_key: sync
          environment_key: outfold
          max_retries: 2
          python_wheel_task:
            package_name: outfold
            entry_point: task
            named_parameters:
              command: sync
              conf: ${workspace.file_path}/conf/flights_as_of.yml
              input: table:${var.input}
              train: table:${var.schema}.train
              rates: table:${var.schema}.rates
              as-of: "{{job.trigger.time.iso_date}}"
              version: "{{job.trigger.time.iso_date}}"
        - task_key: audit
          depends_on: [{task_key: sync}]
          environment_key: outfold
          python_wheel_task:
            package_name: outfold
            entry_point: task
            named_parameters:
              command: audit
              conf: ${workspace.file_path}/conf/flights_as_of.yml
              train: table:${var.schema}.train
              rates: table:${var.schema}.rates
        - task_key: monitor
          depends_on: [{task_key: audit}]
          environment_key: outfold
          python_wheel_task:
            package_name: outfold
            entry_point: task
            named_parameters:
              command: monitor
              input: table:${var.batch}
              rates: table:${var.schema}.rates
              history: table:${var.schema}.monitoring
              as-of: "{{job.trigger.time.iso_date}}"
              # The day's own version has absorbed the batch, and would know every level.
              served: "true"
        - task_key: promote
          depends_on: [{task_key: monitor}]
          environment_key: outfold
          python_wheel_task:
            package_name: outfold
            entry_point: task
            named_parameters:
              command: promote
              rates: table:${var.schema}.rates
              version: "{{job.trigger.time.iso_date}}"
        - task_key: publish
          depends_on: [{task_key: promote}]
          environment_key: outfold
          max_retries: 2
          python_wheel_task:
            package_name: outfold
            entry_point: task
            named_parameters:
              command: publish
              rates: table:${var.schema}.rates
              to: ${var.warehouse}
              table: outfold_rates
              secret-scope: ${var.secret_scope}
