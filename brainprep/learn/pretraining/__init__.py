"""Objectives that train an encoder without the downstream labels. They all run on `networks.loop`."""
