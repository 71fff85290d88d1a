"""Graphs, linear systems and searches on arrays. Nothing here knows of costs or penalties."""
