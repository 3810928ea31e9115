"""Bandwidth between racks."""
