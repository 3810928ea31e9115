"""Turns a plan into steps, and evidence into results."""
