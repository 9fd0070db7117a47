"""What both engines decide alike about an input: its files, types, partitions and ids, and its rows in batches."""
