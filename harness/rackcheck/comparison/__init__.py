"""The one comparison of a figure with its peers and with its own past. It runs nothing and reads no evidence."""
