"""The rules by which both engines refuse rows, and know rows again."""
