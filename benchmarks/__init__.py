"""Measurements. docs/performance.md and docs/quality.md hold the current results."""
