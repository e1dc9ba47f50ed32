"""Tiles for models: choosing them, item_spec them and writing them."""
