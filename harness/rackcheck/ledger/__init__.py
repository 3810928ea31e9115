"""Whether a result still stands. `state` holds every rule; the rest turns runs into events and asks it."""
