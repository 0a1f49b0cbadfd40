"""The Q-network and the three SB3 policies."""

import copy
from collections import OrderedDict
from typing import Any, ClassVar

import torch
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, CombinedExtractor, FlattenExtractor, NatureCNN
from stable_baselines3.common.type_aliases import PyTorchObs, Schedule
from stable_baselines3.dqn.policies import DQNPolicy
from torch import Tensor, nn

from sb3_rainbow.networks.encoders import DESIGNS, DictEncoder, Encoder, ImageEncoder, preprocess
from sb3_rainbow.networks.heads import CategoricalHead, Head, ImplicitQuantileHead, QuantileHead, ScalarHead
from sb3_rainbow.networks.hooks import has_hooks, is_hooked
from sb3_rainbow.networks.layers import Noise, QLayers
from sb3_rainbow.networks.lookup import Registered
from sb3_rainbow.runtime.optimizer import ADAMS

# These neither read the host nor behave differently in training and evaluation.
PLAIN_EXTRACTORS = (FlattenExtractor, NatureCNN, CombinedExtractor, ImageEncoder, DictEncoder)
MODE_DEPENDENT = (nn.RReLU, nn.modules.dropout._DropoutNd, nn.modules.batchnorm._NormBase)
LIBRARIES = ("torch.", "stable_baselines3.", "sb3_rainbow.")


class QNetwork(BasePolicy):
    """Encoder, fully connected layers and head. Calling it gives Q-values without noise, as DQN's does."""

    action_space: spaces.Discrete
    features_extractor, q_net, head = Registered("_modules"), Registered("_modules"), Registered("_modules")

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Discrete,
        features_extractor: BaseFeaturesExtractor,
        layers: QLayers,
        head: Head,
        normalize_images: bool = True,
    ) -> None:
        super().__init__(
            observation_space, action_space, features_extractor=features_extractor, normalize_images=normalize_images
        )
        self.q_net = layers  # DQN's name for them
        self.head = head
        self.pixel_range = 255.0 if normalize_images else 1.0

    @property
    def is_plain(self) -> bool:
        """Whether a pass runs no user's code, and is the same in training and evaluation."""
        unusual = any(
            isinstance(module, MODE_DEPENDENT)
            or not type(module).__module__.startswith(LIBRARIES)
            or "forward" in vars(module)
            for module in self.modules()
        )
        return type(self.features_extractor) in PLAIN_EXTRACTORS and not unusual and not has_hooks(self)

    def prepare(self, observations: PyTorchObs) -> Any:
        """The work on a batch that needs no weights, for any number of `predictions` calls to share."""
        extractor = self.features_extractor
        if isinstance(extractor, Encoder) and not extractor.must_be_called():
            return extractor.prepare(observations)
        return preprocess(observations, self.observation_space, self.normalize_images)

    def features(self, prepared: Any) -> Tensor:
        extractor = self.features_extractor
        if type(extractor) is FlattenExtractor and not (is_hooked(extractor) or is_hooked(extractor.flatten)):
            return prepared if prepared.ndim == 2 else prepared.flatten(1)
        if isinstance(extractor, Encoder) and not extractor.must_be_called():
            return extractor.encode(prepared, self.pixel_range)
        return extractor(prepared)

    def predictions(self, prepared: Any, noise: Noise = "off") -> Tensor:
        """What the head reads, as [B, A, K]."""
        return self.head.predict(self.q_net, self.features(prepared), noise)

    def forward(self, obs: PyTorchObs, noise: Noise = "off") -> Tensor:
        return self.head.expected(self.predictions(self.prepare(obs), noise))

    def _predict(self, observation: PyTorchObs, deterministic: bool = True) -> Tensor:
        return self(observation, "off" if deterministic else "per_row").argmax(dim=1) + int(self.action_space.start)

    def copy(self) -> QNetwork:
        """A deep copy that shares the spaces."""
        known: dict[int, Any] = {id(space): space for space in (self.observation_space, self.action_space)}
        # Each module has a dozen empty tables, over which `deepcopy` would take most of its time.
        tables = (table for module in self.modules() for table in vars(module).values())
        known |= {id(table): type(table)() for table in tables if type(table) in (OrderedDict, dict, set) and not table}
        return copy.deepcopy(self, known)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        parts = {"features_extractor": self.features_extractor, "layers": self.q_net, "head": self.head}
        return super()._get_constructor_parameters() | parts


def keep_kernel_choice(optimizer: torch.optim.Optimizer, state: dict[str, Any]) -> dict[str, Any]:
    """Loading another optimiser's state, such as DQN's, must not switch the fused kernel on or off."""
    choice = {name: optimizer.defaults[name] for name in ("fused", "foreach") if name in optimizer.defaults}
    return state | {"param_groups": [group | choice for group in state["param_groups"]]}


class RainbowPolicy(DQNPolicy):
    """The online and target networks and their optimiser. It takes `DQNPolicy`'s arguments, and:

    :param encoder: The convolutions for images: "nature", "data_efficient", "small" or "impala"
    :param layer_norm: Whether to normalise each hidden layer

    `RainbowDQN` passes the remaining arguments on from its own.
    """

    q_net: QNetwork  # type: ignore[assignment]
    q_net_target: QNetwork  # type: ignore[assignment]
    action_space: spaces.Discrete
    own_extractor: ClassVar[type[Encoder] | None] = None
    sb3_extractor: ClassVar[type[BaseFeaturesExtractor]] = FlattenExtractor

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Discrete,
        lr_schedule: Schedule,
        net_arch: list[int] | None = None,
        activation_fn: type[nn.Module] = nn.ReLU,
        features_extractor_class: type[BaseFeaturesExtractor] | None = None,
        features_extractor_kwargs: dict[str, Any] | None = None,
        normalize_images: bool = True,
        optimizer_class: type[torch.optim.Optimizer] = torch.optim.Adam,
        optimizer_kwargs: dict[str, Any] | None = None,
        *,
        encoder: str | None = None,
        layer_norm: bool = False,
        dueling: bool = True,
        noisy: bool = True,
        noisy_std: float = 0.5,
        value_head: str = "categorical",
        n_atoms: int = 51,
        n_quantiles: int = 32,
        v_min: float | None = None,
        v_max: float | None = None,
        loss: str = "huber",
    ) -> None:
        extractor_kwargs = dict(features_extractor_kwargs or {})
        # Extractor arguments without a class are meant for SB3's default one.
        if features_extractor_class is None and not extractor_kwargs and self.own_extractor is not None:
            features_extractor_class, extractor_kwargs = self.own_extractor, {"design": encoder or "nature"}
            if self.own_extractor is DictEncoder:
                extractor_kwargs["normalized_image"] = not normalize_images
            elif not is_image_space(observation_space, normalized_image=not normalize_images):
                raise ValueError(
                    f"CnnPolicy needs uint8 images from 0 to 255, not {observation_space}: use MlpPolicy, or for "
                    "channel-first images that are already scaled, policy_kwargs=dict(normalize_images=False)"
                )
        elif encoder is not None:
            raise ValueError("encoder needs CnnPolicy or MultiInputPolicy, and no features_extractor_class or kwargs")
        if net_arch is None and features_extractor_class is ImageEncoder:
            net_arch = [DESIGNS[extractor_kwargs.get("design", "nature")].hidden_units]
        self.settings: dict[str, Any] = {
            "layer_norm": layer_norm,
            "dueling": dueling,
            "noisy": noisy,
            "noisy_std": noisy_std,
            "value_head": value_head,
            "n_atoms": n_atoms,
            "n_quantiles": n_quantiles,
            "v_min": v_min,
            "v_max": v_max,
            "loss": loss,
        }
        super().__init__(
            observation_space,
            action_space,
            lr_schedule,
            net_arch,
            activation_fn,
            features_extractor_class or self.sb3_extractor,
            extractor_kwargs,
            normalize_images,
            optimizer_class,
            optimizer_kwargs,
        )

    def _build(self, lr_schedule: Schedule) -> None:
        self.q_net = self.make_q_net()
        self.q_net_target = self.q_net.copy()
        self.q_net_target.set_training_mode(False)
        options = dict(self.optimizer_kwargs)
        if self.optimizer_class in ADAMS and not options.get("foreach"):
            options.setdefault("fused", True)
        self.optimizer = self.optimizer_class(self.q_net.parameters(), lr=lr_schedule(1), **options)  # type: ignore[call-arg]
        self.optimizer.register_load_state_dict_pre_hook(keep_kernel_choice)

    def make_head(self, features_dim: int) -> Head:
        settings = self.settings
        match settings["value_head"]:
            case "scalar":
                return ScalarHead(settings["loss"])
            case "quantile":
                return QuantileHead(settings["n_quantiles"])
            case "implicit_quantile":
                return ImplicitQuantileHead(settings["n_quantiles"], [features_dim, *self.net_arch[:-1]][-1])
        return CategoricalHead(settings["n_atoms"], settings["v_min"], settings["v_max"])

    def make_q_net(self) -> QNetwork:  # type: ignore[override]
        extractor, settings = self.make_features_extractor(), self.settings
        head = self.make_head(extractor.features_dim)
        layers = QLayers(
            extractor.features_dim,
            self.net_arch,
            int(self.action_space.n),
            head.n_outputs,
            self.activation_fn,
            settings["dueling"],
            settings["noisy_std"] if settings["noisy"] else None,
            settings["layer_norm"],
        )
        return QNetwork(self.observation_space, self.action_space, extractor, layers, head, self.normalize_images)

    def set_training_mode(self, mode: bool) -> None:
        # SB3 asks before every rollout and prediction, and a walk over the modules costs as much as a small network.
        if self.q_net.training != mode:
            super().set_training_mode(mode)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return super()._get_constructor_parameters() | self.settings


MlpPolicy = RainbowPolicy


class CnnPolicy(RainbowPolicy):
    """For images. The hidden layer sits directly on the convolutions, as in the papers."""

    own_extractor = ImageEncoder
    sb3_extractor = NatureCNN


class MultiInputPolicy(RainbowPolicy):
    """For Dict observations."""

    own_extractor = DictEncoder
    sb3_extractor = CombinedExtractor
