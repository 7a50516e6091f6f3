"""`pack`: folders of images to TFRecord shards."""
