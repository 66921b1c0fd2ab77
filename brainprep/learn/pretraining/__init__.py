"""Objectives that teach an encoder without the downstream labels. They all run on `networks.loop`."""
