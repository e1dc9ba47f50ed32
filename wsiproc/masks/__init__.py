"""The mathematics of masks: glass, anomalies, blood and ink."""
