"""Tiles for models: choosing them, serving them and writing them."""
