"""Reads tables and arrays from text, Parquet and NumPy files, and from in-memory objects."""
