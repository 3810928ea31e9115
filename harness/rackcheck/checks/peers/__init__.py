"""Figures compared with their peers and with the rack's own past."""
