"""Quantizers, which turn float vectors into integers and scales and back. They do not depend on codes."""
