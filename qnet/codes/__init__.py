"""Lossless codes, which turn rows of integers into bytes and back. They depend on neither floats nor MPI."""
