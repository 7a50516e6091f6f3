"""Files: their names, compression and indexes, the sources, and the Writer."""
