"""`head`: a data set's first records, or a picture of them."""
