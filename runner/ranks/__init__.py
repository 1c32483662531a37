"""Trains one agent on several processes, each of which runs the whole loop on its share."""
