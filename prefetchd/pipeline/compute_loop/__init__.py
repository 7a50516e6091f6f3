"""The caller's end: it takes the finished batches, and notes how far it has come."""
