"""Writing a site's file, its criteria and its pins."""
