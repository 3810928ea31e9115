"""Runs commands on hosts through Slurm, Kubernetes or SSH. Knows no tool."""
