"""`compare`: times the three strategies on the same pipeline, against a simulated step."""
