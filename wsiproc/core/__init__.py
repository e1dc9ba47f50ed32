"""What all other packages use: options, layers, errors, files, array types and numba's settings."""
