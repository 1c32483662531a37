"""Joining the parts into a run."""
