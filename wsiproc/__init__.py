"""Stain maps, masks and colour normalisation for gigapixel pathology slides."""
