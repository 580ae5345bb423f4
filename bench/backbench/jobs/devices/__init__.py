"""`backbench devices`: lists the targets, checks them, and writes a bundle for a bug report."""
