"""The scale-out NICs and their cables."""
