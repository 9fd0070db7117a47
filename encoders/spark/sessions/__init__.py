"""Finding the session that is running, or starting one: on a platform, or on this machine."""
