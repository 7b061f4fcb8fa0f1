"""The forecasting models, behind the interfaces in `base`, and the training of the neural ones."""
