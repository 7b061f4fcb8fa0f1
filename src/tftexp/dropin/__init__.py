"""The drop-in replacement for pytorch-forecasting's `optimize_hyperparameters`."""
