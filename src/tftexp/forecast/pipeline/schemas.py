"""The dataclass behind each of the forecaster's config groups, by the name under which YAML files include it."""

from tftexp.forecast.data.config import DataConfig
from tftexp.forecast.models.registry import family_names, get_family
from tftexp.forecast.models.trainer_config import TrainerConfig
from tftexp.forecast.pipeline.config import FinishConfig

SCHEMAS: dict[str, dict[str, type]] = {
    "data": {"base_data": DataConfig},
    "model": {
        "base_model" if name == "tft" else f"base_{name}": get_family(name).config
        for name in family_names()
        if get_family(name).has_schema
    },
    "trainer": {"base_trainer": TrainerConfig},
    "finish": {"base_finish": FinishConfig},
}
