"""Opens what earlier releases stored. It is the only code that knows one release or format from another.

A migration works in memory, and never rewrites a stored file.
"""
