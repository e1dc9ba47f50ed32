"""Results where people work: QuPath's files, HTML pages and pictures in Jupyter."""
