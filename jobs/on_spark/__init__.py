"""A job's input as Spark reads it: on its executors, and with credentials and disks that the driver may lack.

What is decided about the rows is decided in `readers/`.
"""
