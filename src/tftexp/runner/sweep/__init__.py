"""The driver: it samples, judges and records trials. It never imports torch."""
