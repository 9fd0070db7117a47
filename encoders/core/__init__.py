"""Errors, limits, instants and a level's text in plain Python. Nothing here imports Spark."""
