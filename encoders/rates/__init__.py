"""The rate table: its schema, how it is built, and its versions in Delta."""
