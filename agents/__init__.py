"""A file per algorithm, and the parts that they share. See docs/agents.md."""
