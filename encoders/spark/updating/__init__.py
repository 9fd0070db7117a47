"""Adding a batch to the state on Spark."""
