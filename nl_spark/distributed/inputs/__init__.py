"""From the user's columns to checked rows and edges, and from those to a Block."""
