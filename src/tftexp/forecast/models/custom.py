"""The user's own `Network`, named by `model._target_`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any

from tftexp.config import read_group
from tftexp.errors import InputError
from tftexp.forecast.models.config import NetworkConfig
from tftexp.forecast.models.family import NeuralFamily
from tftexp.forecast.targets import check_target, factory
from tftexp.redaction import MASK, redact_data

if TYPE_CHECKING:
    from tftexp.forecast.models.network import Network, NetworkSpec


@dataclass
class CustomConfig(NetworkConfig):
    family: str = "custom"
    learning_rate: float = 0.002
    _network: dict[str, Any] = field(default_factory=dict)
    """`_target_`, and every other key that tftexp does not read itself. They go to the network's constructor."""

    def check_targets(self) -> None:
        super().check_targets()
        check_target("model._target_", self._network)
        for key, value in self._network.items():
            if MASK in str(redact_data(value, key)) and MASK not in str(value):
                raise InputError(
                    f"model.{key} holds a secret, and a saved model keeps its network's arguments. Put the secret into "
                    f"the environment, and give '+model.{key}=${{oc.env:NAME}}'."
                )

    def to_json(self) -> dict[str, Any]:
        content = super().to_json()
        return {**redact_data(content.pop("_network")), **content}


class CustomFamily(NeuralFamily):
    name, config = "custom", CustomConfig
    has_schema = False
    requirements = (*NeuralFamily.requirements, "hydra-core")

    def read_config(self, values: Mapping[str, Any]) -> CustomConfig:
        if values.get("_target_") in (None, "???"):
            raise InputError("model=custom needs your network: add model._target_=module.Class, a tftexp.Network.")
        shared = {one.name for one in fields(NetworkConfig)}
        config = read_group(CustomConfig, "model", {key: value for key, value in values.items() if key in shared})
        return replace(config, _network={key: value for key, value in values.items() if key not in shared})

    def build_network(self, config: CustomConfig, spec: NetworkSpec) -> Network:
        from tftexp.forecast.models.network import Network

        name = config._network["_target_"]
        try:
            network = factory("model._target_", config._network)(spec)
        except TypeError as error:
            raise InputError(
                f"{name} cannot be built: {error}. It is called with a tftexp.NetworkSpec, and with each key of the "
                "model group that is not tftexp's."
            ) from error
        if not isinstance(network, Network) or not hasattr(network, "spec"):
            raise InputError(f"{name} must be a subclass of tftexp.Network, and call super().__init__(spec).")
        return network


FAMILY = CustomFamily()
