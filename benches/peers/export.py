"""Exports the benchmark models. Each gets model.onnx, inputs.npz and ONNX Runtime's expected.npz.

ResNet, ViT and MiniLM carry their published weights. The others carry seeded weights with
calibrated batch norms: the same work and realistic magnitudes, but no meaningful predictions.
"""

import contextlib
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import timm
import torch
import torchvision
import zoo
from architectures import UNet, YoloV5n, espcn
from huggingface_hub import hf_hub_download
from skimage import data, transform
from torch import Tensor, nn
from transformers import ViTForImageClassification


def photo(height: int, width: int) -> Tensor:
    """A real photograph (CC0, from scikit-image) as [1, 3, height, width] in 0..1."""
    pixels = transform.resize(data.chelsea(), (height, width)).astype(np.float32)
    return torch.from_numpy(pixels).permute(2, 0, 1)[None].contiguous()


def calibrated(model: nn.Module, image: Tensor) -> nn.Module:
    """Sets batch-norm statistics from one pass, so that activations neither vanish nor explode."""
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
            nn.init.uniform_(layer.weight, 0.3, 0.7)
            nn.init.uniform_(layer.bias, 0.1, 0.6)
    with torch.no_grad():
        model.train()(torch.cat([image, image.flip(2), 1 - image]))
    return model


def finish(folder: Path, inputs: dict[str, Any]) -> None:
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    names = [output.name for output in session.get_outputs()]
    np.savez(folder / "inputs.npz", **inputs)
    np.savez(folder / "expected.npz", **dict(zip(names, session.run(names, inputs), strict=True)))


def export(folder: Path, model: nn.Module, image: Tensor, dynamic: bool = False) -> None:
    axes = {"input": {0: "batch", 2: "height", 3: "width"}} if dynamic else None
    torch.onnx.export(
        model.eval(), (image,), folder / "model.onnx",
        input_names=["input"], output_names=["output"], dynamic_axes=axes, opset_version=17, dynamo=False,
    )  # fmt: skip
    finish(folder, {"input": image.numpy()})


def seeded(build: Callable[[], nn.Module], height: int, width: int, dynamic: bool = False) -> Callable[[Path], None]:
    return lambda folder: export(folder, calibrated(build(), photo(256, 256)), photo(height, width), dynamic)


def resnet(name: str) -> Callable[[Path], None]:
    normalize = torchvision.transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    return lambda folder: export(folder, timm.create_model(name, pretrained=True), normalize(photo(224, 224)))


def vit(folder: Path) -> None:
    model = ViTForImageClassification.from_pretrained("google/vit-base-patch16-224").eval()
    image = photo(224, 224) * 2 - 1
    # The current exporter, which writes the weights to an external data file.
    torch.onnx.export(model, (image,), folder / "model.onnx", input_names=["input"], output_names=["output"])
    finish(folder, {"input": image.numpy()})


def minilm(folder: Path) -> None:
    shutil.copy(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), folder / "model.onnx")
    ids = np.random.default_rng(0).integers(1000, 20000, (1, 128))
    finish(folder, {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)})


EXPORTERS = {
    "yolov5n": seeded(YoloV5n, 640, 640),
    "resnet18": resnet("resnet18.a1_in1k"),
    "resnet50": resnet("resnet50.a1_in1k"),
    "mobilenet_v2": seeded(torchvision.models.mobilenet_v2, 224, 224),
    "unet": seeded(UNet, 1024, 1024, dynamic=True),
    "espcn": seeded(espcn, 1080, 1920, dynamic=True),
    "vit_b16": vit,
    "minilm": minilm,
}


def main() -> None:
    for folder in zoo.folders(zoo.parser(__doc__).parse_args()):
        if not (folder / "expected.npz").exists():
            print(f"exporting {folder}", file=sys.stderr)
            folder.mkdir(parents=True, exist_ok=True)
            torch.manual_seed(0)
            # Standard output is kept for the race's table.
            with contextlib.redirect_stdout(sys.stderr):
                EXPORTERS[folder.name](folder)


if __name__ == "__main__":
    main()
