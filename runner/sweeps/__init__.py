"""Sweeps and searches. `command.py` is where to start reading."""
