"""Reads examples (rows of data) from files, arrays and built-in data sets, and splits them among agents."""
