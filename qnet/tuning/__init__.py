"""Searches for the scheme (algorithm, quantizer, code) that sends the fewest bytes at a given accuracy."""
