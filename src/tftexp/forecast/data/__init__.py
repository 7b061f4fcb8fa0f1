"""The panel that every model reads, its schema and calendar, and its train, validation and test splits."""
