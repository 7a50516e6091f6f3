"""The pipeline: filename queue, producers, record queue, consumers, compute loop."""
