"""The base forecast, which a model corrects."""
