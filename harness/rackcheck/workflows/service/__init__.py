"""Taking a tray out of service, making a case for its vendor, and bringing it back."""
