"""Columns, joins, caching and memory budgets on Spark, and the calls that differ between its releases."""
