"""The training load: each rack alone, then pairs, then the site."""
