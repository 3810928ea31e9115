"""Planning, starting, watching and ending a run."""
