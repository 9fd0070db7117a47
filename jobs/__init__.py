"""The `outfold` command: a session, a job file and an input around the library."""
