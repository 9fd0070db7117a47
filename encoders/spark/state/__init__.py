"""What is kept of rows. It is made from rows, merged with other such state, and read at a cut."""
