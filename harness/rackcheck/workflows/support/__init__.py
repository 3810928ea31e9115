"""The pack that a site sends to the maintainers."""
