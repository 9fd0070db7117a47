"""The parts of `jobs/reading.py`: finding an input's files, and reading tables, Parquet and CSV."""
