"""Checked rows: their keys, labels, times and folds."""
