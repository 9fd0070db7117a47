"""Finding the session that is running, or starting one: on a platform, on a local Spark, or embedded."""
