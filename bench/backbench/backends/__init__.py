"""The backends, with one package each. Only `catalog` knows which there are."""
