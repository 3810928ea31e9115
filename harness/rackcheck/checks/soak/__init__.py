"""Hours of load: the cycles, what is read between them, and what they show."""
