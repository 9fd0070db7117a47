"""Looking stored outputs up on Spark."""
