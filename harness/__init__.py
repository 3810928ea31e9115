"""rackcheck accepts or rejects NVL72 racks. `import rackcheck` gives the Python API; this package is its inside."""

__version__ = "0.3.0"
