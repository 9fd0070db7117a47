"""Reading what earlier releases stored, in formats 1 and 2, as format 3. Nothing here writes."""
