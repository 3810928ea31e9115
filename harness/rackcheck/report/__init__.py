"""Shows results as HTML, terminal text and exports. Judges nothing."""
