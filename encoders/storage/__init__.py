"""Locations, files and Delta tables, on any store."""
