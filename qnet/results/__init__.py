"""Reads and summarises the ledgers of a finished or running job. The iteration loop never imports it."""
