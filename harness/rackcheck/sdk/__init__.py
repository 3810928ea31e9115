"""What a check's author uses: the decorators, the context, readings, limits and statistics."""
