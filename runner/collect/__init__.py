"""Stepping envs, to train and to evaluate. Nothing here sees the config."""
