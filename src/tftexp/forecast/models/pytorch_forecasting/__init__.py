"""pytorch-forecasting's own classes, on a real TimeSeriesDataSet."""
