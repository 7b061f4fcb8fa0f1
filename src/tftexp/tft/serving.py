"""Every logged MLflow model names this module as its `loader_module`."""

from tftexp.forecast.serving.mlflow_model import _load_pyfunc

__all__ = ["_load_pyfunc"]
