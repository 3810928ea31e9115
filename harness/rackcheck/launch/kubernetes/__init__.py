"""Holds trays with pods, and runs steps in them through kubectl."""
