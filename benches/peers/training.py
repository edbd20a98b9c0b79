"""Times a step of training beside PyTorch's, and prints a Markdown table.

Every sample is a fresh process that takes five steps, and the first is not timed. PyTorch is tried with
both orders of channels, and the faster counts. Its memory is the process's peak, less what it held
before it made the model and the data. The two must agree on the losses.
"""

import json
import multiprocessing
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean, median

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
CLASSES = 10
LEARNING_RATE = 1e-4
LOSS_TOLERANCE = 0.05
MEMORY_FORMATS = ("contiguous_format", "channels_last")
HEADINGS = ["Model", "Threads", "Bandwise, ms", "PyTorch, ms", "× PyTorch", "Bandwise, peak MiB", "PyTorch, peak MiB"]


@dataclass(frozen=True)
class Job:
    """A network to train. Its loss is named as `bandwise train` names it."""

    build: Callable[[], nn.Module]
    batch_size: int
    image_side: int
    loss: str


@dataclass(frozen=True)
class Sample:
    """What one process measured."""

    losses: list[float]
    steps_ms: list[float]
    peak_mib: float

    def step_ms(self) -> float:
        """Takes the median time of the steps after the first."""
        return median(self.steps_ms[1:])


@dataclass(frozen=True)
class TrainingRound:
    """One sample of each engine."""

    bandwise: Sample
    pytorch: Sample

    def speed(self) -> float:
        return self.pytorch.step_ms() / self.bandwise.step_ms()


def resnet20() -> nn.Module:
    def halving_block(inputs: int, outputs: int) -> nn.Module:
        shortcut = nn.Sequential(nn.Conv2d(inputs, outputs, 1, stride=2, bias=False), nn.BatchNorm2d(outputs))
        return BasicBlock(inputs, outputs, stride=2, downsample=shortcut)

    layers: list[nn.Module] = [nn.Conv2d(3, 16, 3, padding=1, bias=False), nn.BatchNorm2d(16), nn.ReLU()]
    layers += [BasicBlock(16, 16), BasicBlock(16, 16), BasicBlock(16, 16)]
    layers += [halving_block(16, 32), BasicBlock(32, 32), BasicBlock(32, 32)]
    layers += [halving_block(32, 64), BasicBlock(64, 64), BasicBlock(64, 64)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, CLASSES))


def resnet18() -> nn.Module:
    return torchvision.models.resnet18(num_classes=CLASSES)


def mobilenet_v2() -> nn.Module:
    return torchvision.models.mobilenet_v2(num_classes=CLASSES, dropout=0)


def vit_tiny() -> nn.Module:
    return torchvision.models.VisionTransformer(
        image_size=224, patch_size=16, num_layers=12, num_heads=3, hidden_dim=192, mlp_dim=768, num_classes=CLASSES
    )


JOBS = {
    "resnet20": Job(resnet20, batch_size=128, image_side=32, loss="cross-entropy"),
    "resnet18": Job(resnet18, batch_size=16, image_side=224, loss="cross-entropy"),
    "mobilenet_v2": Job(mobilenet_v2, batch_size=16, image_side=224, loss="cross-entropy"),
    "unet": Job(UNet, batch_size=2, image_side=512, loss="mse"),
    "vit_tiny": Job(vit_tiny, batch_size=16, image_side=224, loss="cross-entropy"),
}


def prepare(job: Job) -> tuple[nn.Module, Tensor, Tensor]:
    """Makes the model, and the images and targets of all steps. They are the same on every call."""
    torch.manual_seed(0)
    model = job.build()
    images = torch.randn(STEPS * job.batch_size, 3, job.image_side, job.image_side)

    # The exporter merges weights that are equal, so each gets some noise.
    for weights in model.state_dict().values():
        if weights.is_floating_point():
            weights.add_(torch.rand_like(weights), alpha=0.01)

    if job.loss == "mse":
        return model, images, torch.rand_like(images[:, :1])
    return model, images, torch.randint(CLASSES, (len(images),))


def export(job: Job, folder: Path) -> None:
    warnings.simplefilter("ignore")
    model, images, targets = prepare(job)
    folder.mkdir(parents=True, exist_ok=True)
    np.savez(folder / "data.npz", image=images.numpy(), target=targets.numpy())
    torch.onnx.export(
        model,
        (images[: job.batch_size],),
        folder / "model.onnx",
        input_names=["image"],
        opset_version=17,
        training=torch.onnx.TrainingMode.TRAINING,
        do_constant_folding=False,
        dynamo=False,
    )


def train_in_this_process(name: str, threads: int, memory_format_name: str) -> Sample:
    """Trains with PyTorch."""
    torch.set_num_threads(threads)
    job = JOBS[name]
    memory_format = getattr(torch, memory_format_name)
    loss_function = functional.mse_loss if job.loss == "mse" else functional.cross_entropy
    idle_mib = status_mib("VmRSS")

    model, images, targets = prepare(job)
    model = model.to(memory_format=memory_format)
    images = images.contiguous(memory_format=memory_format)
    optimizer = torch.optim.AdamW(model.parameters(), LEARNING_RATE)

    losses = []
    steps_ms = []
    for batch, target in zip(images.split(job.batch_size), targets.split(job.batch_size), strict=True):
        start = time.perf_counter()
        optimizer.zero_grad()
        loss = loss_function(model(batch), target)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        steps_ms.append(1e3 * (time.perf_counter() - start))
    return Sample(losses, steps_ms, peak_mib=status_mib("VmHWM") - idle_mib)


def sample_pytorch(name: str, threads: int) -> Sample:
    """Trains in a fresh process for each memory format, and returns the faster's sample."""
    samples = []
    for memory_format in MEMORY_FORMATS:
        with ProcessPoolExecutor(max_workers=1, mp_context=multiprocessing.get_context("spawn")) as process:
            samples.append(process.submit(train_in_this_process, name, threads, memory_format).result())
    return min(samples, key=Sample.step_ms)


def sample_bandwise(bandwise: Path, job: Job, folder: Path, threads: int) -> Sample:
    files = (folder / "model.onnx", "--input", folder / "data.npz", "--output", folder / "weights.safetensors")
    recipe = ("--loss", job.loss, "--batch-size", job.batch_size, "--learning-rate", LEARNING_RATE, "--no-shuffle")
    figures = json.loads(output_of(bandwise, "train", *files, *recipe, "--threads", threads, "--json"))
    return Sample(figures["losses"], figures["steps_ms"], figures["peak_rss_mib"])


def take_turns(bandwise: Path, name: str, folder: Path, threads: int) -> TrainingRound:
    theirs = sample_pytorch(name, threads)
    ours = sample_bandwise(bandwise, JOBS[name], folder, threads)
    np.testing.assert_allclose(ours.losses, theirs.losses, rtol=LOSS_TOLERANCE, err_msg=name)
    return TrainingRound(bandwise=ours, pytorch=theirs)


def table_row(name: str, threads: int, rounds: list[TrainingRound]) -> list[str]:
    return [
        name,
        str(threads),
        f"{median(turn.bandwise.step_ms() for turn in rounds):.0f}",
        f"{median(turn.pytorch.step_ms() for turn in rounds):.0f}",
        f"{median(turn.speed() for turn in rounds):.2f}",
        f"{median(turn.bandwise.peak_mib for turn in rounds):.0f}",
        f"{median(turn.pytorch.peak_mib for turn in rounds):.0f}",
    ]


def main() -> None:
    arguments = zoo.timing_parser(__doc__).parse_args()

    rows = []
    speeds = []
    for name in zoo.matching(list(JOBS), arguments.filter):
        folder = arguments.models / "training" / name
        export(JOBS[name], folder)
        for threads in arguments.threads:
            rounds = [take_turns(arguments.bandwise, name, folder, threads) for _ in range(arguments.rounds)]
            rows.append(table_row(name, threads, rounds))
            speeds.append(median(turn.speed() for turn in rounds))

    print(report.table(HEADINGS, rows))
    summary = f"geometric mean {geometric_mean(speeds):.2f}×, worst {min(speeds):.2f}×"
    print(f"\nAgainst PyTorch {torch.__version__}: {summary}.")


if __name__ == "__main__":
    main()
