"""Each GPU alone: its memory bandwidth, its GEMM rate, and whether it computes correctly."""
