"""What makes a torch module a plain function of θ. Importing any of this imports torch."""
