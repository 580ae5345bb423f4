"""LiteRT for backbench. The parent imports `backend`, and a worker imports the other modules."""
