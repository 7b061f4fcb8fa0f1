"""From a panel to a model's inputs: scalers, window statistics and batches of windows."""
