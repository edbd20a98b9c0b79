"""Times a step of training beside PyTorch's, and prints a Markdown table.

Every sample is a fresh process that takes five steps, and the first is not timed. PyTorch is tried with
both orders of channels, and the faster counts. Its memory is the process's peak, less what it held
before it made the model and the data. The two must agree on the losses.
"""

import json
import multiprocessing
import re
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any, NamedTuple

import numpy as np
import report
import torch
import torchvision
import zoo
from architectures import UNet
from peer import status_mib
from race import output_of
from torch import Tensor, nn
from torch.nn import functional
from torchvision.models.resnet import BasicBlock

STEPS = 5

Sample = dict[str, Any]


class Job(NamedTuple):
    build: Callable[[], nn.Module]
    batch: tuple[int, ...]
    loss: str


def resnet20() -> nn.Module:
    layers: list[nn.Module] = [nn.Conv2d(3, 16, 3, padding=1, bias=False), nn.BatchNorm2d(16), nn.ReLU()]
    for width in (16, 32, 64):
        before = max(16, width // 2)
        shortcut = nn.Sequential(nn.Conv2d(before, width, 1, 2, bias=False), nn.BatchNorm2d(width))
        layers.append(BasicBlock(before, width, width // before, shortcut if before < width else None))
        layers += [BasicBlock(width, width), BasicBlock(width, width)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10))


JOBS = {
    "resnet20": Job(resnet20, (128, 3, 32, 32), "cross-entropy"),
    "resnet18": Job(lambda: torchvision.models.resnet18(num_classes=10), (16, 3, 224, 224), "cross-entropy"),
    "mobilenet_v2": Job(
        lambda: torchvision.models.mobilenet_v2(num_classes=10, dropout=0), (16, 3, 224, 224), "cross-entropy"
    ),
    "unet": Job(UNet, (2, 3, 512, 512), "mse"),
}


def prepare(job: Job) -> tuple[nn.Module, Tensor, Tensor]:
    torch.manual_seed(0)
    model, images = job.build(), torch.randn(STEPS * job.batch[0], *job.batch[1:])
    # The exporter merges weights that are equal.
    for weights in model.state_dict().values():
        if weights.is_floating_point():
            weights.add_(torch.rand_like(weights), alpha=0.01)
    return model, images, torch.rand_like(images[:, :1]) if job.loss == "mse" else torch.randint(10, (len(images),))


def export(job: Job, folder: Path) -> None:
    warnings.simplefilter("ignore")
    model, images, target = prepare(job)
    folder.mkdir(parents=True, exist_ok=True)
    np.savez(folder / "data.npz", image=images.numpy(), target=target.numpy())
    options = {"training": torch.onnx.TrainingMode.TRAINING, "do_constant_folding": False, "dynamo": False}
    torch.onnx.export(
        model, (images[: job.batch[0]],), folder / "model.onnx", input_names=["image"], opset_version=17, **options
    )


def pytorch(name: str, threads: int, order: str) -> Sample:
    torch.set_num_threads(threads)
    job, idle, memory_format = JOBS[name], status_mib("VmRSS"), getattr(torch, order)
    model, images, target = prepare(job)
    model, images = model.to(memory_format=memory_format), images.contiguous(memory_format=memory_format)
    optimizer, losses, steps_ms = torch.optim.AdamW(model.parameters(), 1e-4), [], []
    for batch, wanted in zip(images.split(job.batch[0]), target.split(job.batch[0]), strict=True):
        start = time.perf_counter()
        optimizer.zero_grad()
        loss = (functional.mse_loss if job.loss == "mse" else functional.cross_entropy)(model(batch), wanted)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        steps_ms.append(1e3 * (time.perf_counter() - start))
    return {"losses": losses, "steps_ms": steps_ms, "peak_rss_mib": status_mib("VmHWM") - idle}


def step_ms(sample: Sample) -> float:
    return median(sample["steps_ms"][1:])


def turn(bandwise: Path, name: str, folder: Path, threads: int) -> list[float]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        theirs = min(
            (pool.submit(pytorch, name, threads, order).result() for order in ("contiguous_format", "channels_last")),
            key=step_ms,
        )
    files = (folder / "model.onnx", "--input", folder / "data.npz", "--output", folder / "weights.safetensors")
    options = (
        "--loss",
        JOBS[name].loss,
        "--batch-size",
        JOBS[name].batch[0],
        "--learning-rate",
        1e-4,
        "--threads",
        threads,
    )
    ours = json.loads(output_of(bandwise, "train", *files, *options, "--no-shuffle", "--json"))
    np.testing.assert_allclose(ours["losses"], theirs["losses"], 0.05, err_msg=name)
    return [
        step_ms(ours),
        step_ms(theirs),
        step_ms(theirs) / step_ms(ours),
        ours["peak_rss_mib"],
        theirs["peak_rss_mib"],
    ]


def main() -> None:
    parser = zoo.timing_parser(__doc__)
    arguments, rows, speeds = parser.parse_args(), [], []
    names = [name for name in JOBS if re.search(arguments.filter, name)]
    if not names:
        parser.error(f"no model matches {arguments.filter!r}; the models are {', '.join(JOBS)}")
    for name in names:
        folder = arguments.models / "training" / name
        export(JOBS[name], folder)
        for threads in arguments.threads:
            turns = [turn(arguments.bandwise, name, folder, threads) for _ in range(arguments.rounds)]
            medians = [median(column) for column in zip(*turns, strict=True)]
            rows.append([name, str(threads), *(f"{it:.{2 if at == 2 else 0}f}" for at, it in enumerate(medians))])
            speeds.append(medians[2])
    print(
        report.table(
            ["Model", "Threads", "Bandwise, ms", "PyTorch, ms", "× PyTorch", "Bandwise, peak MiB", "PyTorch, peak MiB"],
            rows,
        )
    )
    summary = f"geometric mean {geometric_mean(speeds):.2f}×, worst {min(speeds):.2f}×"
    print(f"\nAgainst PyTorch {torch.__version__}: {summary}.")


if __name__ == "__main__":
    main()
