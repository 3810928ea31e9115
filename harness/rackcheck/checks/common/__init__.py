"""What the checks of several phases share."""
