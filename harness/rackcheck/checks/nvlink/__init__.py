"""The NVLinks, as the GPUs and the switch trays see them."""
