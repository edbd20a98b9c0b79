"""Writes pytorch.npz: what PyTorch, in float64, makes of the trainings that `trainer.rs` lists."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

BATCH_SIZE = 4


class Net(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Conv2d(2, 5, 3, padding=1)
        self.norm0 = nn.BatchNorm2d(5)
        self.body = nn.Conv2d(5, 5, 3, padding=1, bias=False)
        self.norm1 = nn.BatchNorm2d(5)
        self.head = nn.Conv2d(5, 3, 1)

    def forward(self, x: Tensor) -> Tensor:
        x = functional.relu(self.norm0(self.stem(x)))
        x = functional.relu(self.norm1(self.body(x)) + x)
        return self.head(functional.max_pool2d(x, 3, 2, 1))


@dataclass
class Case:
    name: str
    loss: Callable[..., Tensor]
    target: Tensor
    make_optimizer: Callable[..., torch.optim.Optimizer]
    clip_norm: float | None = None
    freezes_stem: bool = False


def float_weights(prefix: str, state: dict[str, Tensor]) -> dict[str, Tensor]:
    return {f"{prefix}/{name}": tensor.float() for name, tensor in state.items() if tensor.is_floating_point()}


def train(case: Case, start: dict[str, Tensor], x: Tensor) -> dict[str, Tensor]:
    """Trains for one epoch, halving the learning rate after each step, and then evaluates."""
    net = Net()
    net.load_state_dict(start)
    net.double()
    if case.freezes_stem:
        net.stem.requires_grad_(False)
        net.norm0.requires_grad_(False).eval()

    optimizer = case.make_optimizer(net.parameters())
    losses = []
    for inputs, target in zip(x.split(BATCH_SIZE), case.target.split(BATCH_SIZE), strict=True):
        optimizer.zero_grad()
        loss = case.loss(net(inputs), target)
        loss.backward()
        losses.append(loss)
        if case.clip_norm is not None:
            nn.utils.clip_grad_norm_(net.parameters(), case.clip_norm)
        optimizer.step()
        optimizer.param_groups[0]["lr"] /= 2

    result = net.eval()(x)
    losses.append(case.loss(result, case.target))
    arrays = float_weights(case.name, net.state_dict())
    arrays[f"{case.name}:losses"] = torch.stack(losses).float()
    arrays[f"{case.name}:result"] = result.float()
    return arrays


def main() -> None:
    torch.manual_seed(0)
    start = Net().state_dict()
    x = torch.randn(10, 2, 6, 7) + 3
    labels = torch.randint(3, (10, 3, 4))
    shares = torch.randn(10, 3, 3, 4).softmax(1)

    sgd = partial(torch.optim.SGD, lr=0.1)
    nesterov = partial(sgd, momentum=0.9, nesterov=True, weight_decay=0.01)
    adamw = partial(torch.optim.AdamW, lr=0.01, eps=1e-3)
    smoothed = partial(functional.cross_entropy, label_smoothing=0.2, ignore_index=1)
    cases = [
        Case("labels", smoothed, labels, partial(adamw, betas=(0.8, 0.9))),
        Case("shares", functional.cross_entropy, shares.double(), nesterov),
        Case("binary", functional.binary_cross_entropy_with_logits, shares.double(), partial(sgd, momentum=0.5)),
        Case("clipped", functional.mse_loss, shares.double(), sgd, clip_norm=0.5),
        Case("frozen", functional.l1_loss, shares.double(), adamw, freezes_stem=True),
    ]

    arrays = float_weights("start", start) | {"x": x, "labels": labels, "shares": shares}
    for case in cases:
        arrays |= train(case, start, x.double())
    np.savez("pytorch.npz", allow_pickle=False, **{name: tensor.detach().numpy() for name, tensor in arrays.items()})


if __name__ == "__main__":
    main()
