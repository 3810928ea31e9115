"""The HTML pages, and the sections and plots that they are made of."""
