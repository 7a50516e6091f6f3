"""Which record comes when: arithmetic on the seed and the counts, with no file and no thread."""
