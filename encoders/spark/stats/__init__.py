"""Sums by level and running sums on Spark, and the choice of m."""
