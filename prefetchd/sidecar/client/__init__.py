"""What runs in the trainer, behind `connect`."""
