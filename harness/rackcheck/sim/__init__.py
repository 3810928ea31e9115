"""A simulated site that answers command lines as the real tools would."""
