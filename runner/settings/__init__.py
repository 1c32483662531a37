"""Composing and checking the config. Nothing here imports torch."""
