"""A run's whole state as one atomic safetensors file."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import nn

from edgesr.networks.model_file import read_tensors, write_tensors
from edgesr.runtime.common.errors import EdgesrError


@dataclass
class Progress:
    step: int = 0
    seconds: float = 0.0
    cpu_seconds: float = 0.0
    data_seconds: float = 0.0
    """Part of `seconds` spent making batches."""
    best_db: float | None = None
    stale: int = 0
    """Validations since the best."""
    history: list[dict[str, float]] = field(default_factory=list)
    scaler: dict[str, Any] = field(default_factory=dict)


@dataclass
class Checkpoint:
    path: Path
    identity: dict[str, Any]
    """What the run was asked to do. A checkpoint from another run is never resumed."""
    modules: nn.ModuleDict
    optimizer: torch.optim.Optimizer

    def save(self, progress: Progress) -> None:
        tensors = {f"modules/{name}": t for name, t in self.modules.state_dict().items()}
        for index, state in self.optimizer.state_dict()["state"].items():
            tensors |= {f"optimizer/{index}/{name}": t for name, t in state.items()}
        tensors = {
            name: t.detach().to("cpu", copy=True).contiguous() for name, t in tensors.items()
        }
        facts = {"identity": self.identity, "progress": asdict(progress)}
        write_tensors(self.path, "checkpoint", tensors, facts)

    def resume(self) -> Progress:
        if not self.path.exists():
            return Progress()
        tensors, facts = read_tensors(self.path, "checkpoint")
        changed = differences(facts["identity"], self.identity)
        weights = self.modules["network"].state_dict().items()
        if changed or any(tensors[f"modules/network.{k}"].shape != x.shape for k, x in weights):
            raise EdgesrError(
                f"{self.path} is from a run with another {', '.join(changed) or 'init'}. Repeat "
                "that command to resume it, choose another --out, or delete "
                f"{self.path.parent} to start again."
            )
        modules: dict[str, torch.Tensor] = {}
        states: dict[int, dict[str, torch.Tensor]] = {}
        for key, tensor in tensors.items():
            owner, *path, name = key.split("/")
            (modules if owner == "modules" else states.setdefault(int(path[0]), {}))[name] = tensor
        # Older checkpoints of codecs also hold a picture channel that they never used.
        self.modules.load_state_dict({name: modules[name] for name in self.modules.state_dict()})
        self.optimizer.load_state_dict({**self.optimizer.state_dict(), "state": states})
        return Progress(**facts["progress"])


def differences(stored: dict[str, Any], asked: dict[str, Any], prefix: str = "") -> list[str]:
    """Keys whose stored values differ. Settings newer than the checkpoint do not count."""
    changed = []
    for key, old in stored.items():
        new = asked.get(key)
        if isinstance(old, dict) and isinstance(new, dict):
            changed += differences(old, new, f"{prefix}{key}.")
        elif old != new:
            changed.append(prefix + key)
    return changed
