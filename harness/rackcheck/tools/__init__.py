"""One module per wrapped program: its command line and its parser."""
