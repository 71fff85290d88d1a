"""Input tables, as people save them."""
