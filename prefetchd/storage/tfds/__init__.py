"""What TensorFlow Datasets leaves on disk: its folders, its metadata and its splits."""
