"""Colour normalisation and stain augmentation: arrays in, arrays out."""
