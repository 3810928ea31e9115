"""Runs commands over SSH."""
