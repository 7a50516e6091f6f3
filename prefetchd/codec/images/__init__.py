"""Decoding, cropping and resizing images."""
