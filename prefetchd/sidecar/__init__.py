"""The pipeline in a process of its own, and its batches through shared memory."""
