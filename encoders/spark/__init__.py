"""The engine for a cluster: all work that is as large as the rows or the levels, as DataFrame expressions."""
