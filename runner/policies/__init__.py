"""Saved policies: loading, scoring and exporting them."""
