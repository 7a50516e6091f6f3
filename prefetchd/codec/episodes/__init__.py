"""Rows that are steps: where each lies in its episode, and how they become batches."""
