"""Renders results as an HTML page, plots and CSV files."""
