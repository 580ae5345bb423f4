"""One package for each backend. Only `catalog` knows which there are."""
