"""The engine for local frames, on Arrow and NumPy. It opens no port, writes no file, and needs no Spark."""
