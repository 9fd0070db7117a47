"""What a row adds to its level, and how sums become outputs. It serves every engine, and needs no Spark."""
