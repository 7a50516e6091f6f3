"""What several commands need: their inputs, spans of those, and a way to run tasks."""
