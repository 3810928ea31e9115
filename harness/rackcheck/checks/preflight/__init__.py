"""Whether the run can start: leaks, the allocation, the trays and the programs."""
