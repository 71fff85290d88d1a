"""Graphs from places and times, and the links of new nodes."""
