"""One module for each command. `add` declares its flags, and `run` does its work."""
