"""Where rates go: a file for `Lookup`, SQL, dbt, a warehouse or a feature table."""
