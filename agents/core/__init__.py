"""What the algorithms are built from: base classes, the region, settings and saving."""
