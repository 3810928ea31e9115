"""Bandwidth over NVLink."""
