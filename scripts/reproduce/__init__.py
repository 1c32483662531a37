"""Runs a paper's tasks and seeds, and compares the curves with published ones."""
