"""The pipeline: filename queue, producers, record queue, consumers, hand-off, compute loop.

`stages.py` connects those stages for one `for`, and is the place to start reading.
"""
