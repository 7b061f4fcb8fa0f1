"""The copy of a sweep that MLflow holds. The driver writes it from a thread."""
