"""The pass over a slide that comes before its tiles: the survey, the sample, and fits from it."""
