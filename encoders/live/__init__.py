"""Rates that follow every event, in this process or in Redis. docs/live.md describes them."""
