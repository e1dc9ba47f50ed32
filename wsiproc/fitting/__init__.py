"""The fit, how it is made from a sample, and its kernel: arrays in, arrays out."""
