"""Outlines of masks, and GeoJSON."""
