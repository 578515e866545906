"""A running problem as a Gymnasium env: single, vectorised, wrapped and registered."""
