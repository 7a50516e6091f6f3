"""One module for each reader of untrusted bytes."""
