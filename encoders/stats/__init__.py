"""Sums that merge by addition, running sums, smoothing and the formula."""
