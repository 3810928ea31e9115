"""The built-in checks, one folder a phase. Every check in a module under here is found without being listed."""
