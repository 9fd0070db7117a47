"""`sync` on Spark: finding a Delta table's changes, and bringing both tables up to date with them."""
