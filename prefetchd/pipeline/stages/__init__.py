"""The stages, a file for each. They are tasks on the engine's loop, which `wiring.py` connects."""
