"""Runs the user's `transform`, in the consumers' threads or in processes.

`transformer.py` is what the pipeline holds. A process starts in `child.py`, and imports no asyncio.
"""
