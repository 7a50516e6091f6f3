"""`compare`: times the three strategies on the same files, against a simulated step."""
