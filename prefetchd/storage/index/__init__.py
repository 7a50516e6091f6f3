"""Counts and offsets of records: stored, cached, left by other tools, or scanned."""
