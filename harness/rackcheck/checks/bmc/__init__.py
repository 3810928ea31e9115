"""What the BMCs of trays, switch trays and power shelves say. None of it needs a host OS."""
