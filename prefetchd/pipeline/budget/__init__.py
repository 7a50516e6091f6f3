"""How many threads and bytes each stage gets. It never changes a batch."""
