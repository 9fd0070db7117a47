"""The same rates looked up in Spark, in Python and in SQL."""
