"""TFRecord files: their names, and reading, writing and publishing them."""
