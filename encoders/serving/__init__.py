"""The header of a version, and looking its levels up: in Spark, and in plain Python."""
