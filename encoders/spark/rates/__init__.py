"""One version of the rates as a value, and how it is built from statistics."""
