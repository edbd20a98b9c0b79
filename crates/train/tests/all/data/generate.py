"""Writes pytorch.npz: what PyTorch, in float64, makes of the trainings that `trainer.rs` lists."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional


class Net(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem, self.norm0 = nn.Conv2d(2, 5, 3, padding=1), nn.BatchNorm2d(5)
        self.body, self.norm1 = nn.Conv2d(5, 5, 3, padding=1, bias=False), nn.BatchNorm2d(5)
        self.head = nn.Conv2d(5, 3, 1)

    def forward(self, x: Tensor) -> Tensor:
        x = functional.relu(self.norm0(self.stem(x)))
        x = functional.relu(self.norm1(self.body(x)) + x)
        return self.head(functional.max_pool2d(x, 3, 2, 1))


torch.manual_seed(0)
start = Net().state_dict()
x, labels, shares = torch.randn(10, 2, 6, 7) + 3, torch.randint(3, (10, 3, 4)), torch.randn(10, 3, 3, 4).softmax(1)
arrays = {f"start/{name}": tensor for name, tensor in start.items() if tensor.is_floating_point()}
arrays |= {"x": x, "labels": labels, "shares": shares}
sgd, adamw = partial(torch.optim.SGD, lr=0.1), partial(torch.optim.AdamW, lr=0.01, eps=1e-3)
smoothed = partial(functional.cross_entropy, label_smoothing=0.2, ignore_index=1)
cases: dict[str, tuple[Callable[..., Tensor], Tensor, Callable[..., torch.optim.Optimizer]]] = {
    "labels": (smoothed, labels, partial(adamw, betas=(0.8, 0.9))),
    "shares": (functional.cross_entropy, shares.double(), partial(sgd, momentum=0.9, nesterov=True, weight_decay=0.01)),
    "binary": (functional.binary_cross_entropy_with_logits, shares.double(), partial(sgd, momentum=0.5)),
    "clipped": (functional.mse_loss, shares.double(), sgd),
    "frozen": (functional.l1_loss, shares.double(), adamw),
}  # fmt: skip
for case, (loss, target, make) in cases.items():
    net = Net()
    net.load_state_dict(start)
    net.double()
    if case == "frozen":
        net.stem.requires_grad_(False)
        net.norm0.requires_grad_(False).eval()
    optimizer, losses = make(net.parameters()), []
    for inputs, wanted in zip(x.double().split(4), target.split(4), strict=True):
        optimizer.zero_grad()
        losses.append(loss(net(inputs), wanted))
        losses[-1].backward()
        if case == "clipped":
            nn.utils.clip_grad_norm_(net.parameters(), 0.5)
        optimizer.step()
        optimizer.param_groups[0]["lr"] /= 2
    result = net.eval()(x.double())
    arrays |= {
        f"{case}/{name}": tensor.float() for name, tensor in net.state_dict().items() if tensor.is_floating_point()
    }
    arrays |= {f"{case}:losses": torch.stack([*losses, loss(result, target)]).float(), f"{case}:result": result.float()}
np.savez("pytorch.npz", allow_pickle=False, **{name: tensor.detach().numpy() for name, tensor in arrays.items()})
