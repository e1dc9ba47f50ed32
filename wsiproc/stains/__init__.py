"""The mathematics of stains: optical density and the estimators of stain vectors."""
