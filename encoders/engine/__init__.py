"""All that depends on which Spark this is: caching, memory budgets, joins and expressions that differ by version."""
