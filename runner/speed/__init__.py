"""Compiling, CUDA graphs and precision. Nothing here sees the config."""
