"""Making one part of a run from its keys."""
