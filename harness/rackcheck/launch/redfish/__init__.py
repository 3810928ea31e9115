"""Reads BMCs over Redfish, and changes nothing on them."""
