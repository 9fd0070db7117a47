"""Sums that the encodings do not leak, that they help, and that they still fit the traffic."""
