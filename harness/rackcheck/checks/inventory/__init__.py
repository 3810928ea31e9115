"""What each tray holds, and its state before any load."""
