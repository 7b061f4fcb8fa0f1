"""The dataclass behind each of the forecaster's config groups, by the name under which YAML files include it."""

from tftexp.data.config import DataConfig
from tftexp.models.config import ModelConfig, TrainerConfig
from tftexp.pipeline.config import FinishConfig

SCHEMAS: dict[str, dict[str, type]] = {
    "data": {"base_data": DataConfig},
    "model": {"base_model": ModelConfig},
    "trainer": {"base_trainer": TrainerConfig},
    "finish": {"base_finish": FinishConfig},
}
