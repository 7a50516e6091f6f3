"""The pipeline, and the `Loader` that a user holds.

    filename queue -> producers -> record queue -> consumers -> hand-off   ->   for, async for
    `stages/`                                                                   `compute_loop/`

`stages/wiring.py` connects the stages for one `for`, and is the place to start reading.
"""
