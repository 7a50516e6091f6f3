"""`convert`: reshards, recompresses, shuffles and salvages TFRecord files."""
