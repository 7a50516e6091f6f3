"""Places that hold files: this machine, buckets and web servers."""
