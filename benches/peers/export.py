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

Exporter = Callable[[Path], None]


def photo(height: int, width: int) -> Tensor:
    """Returns a real photograph (CC0, from scikit-image) as [1, 3, height, width] in 0..1."""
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


def save_inputs_and_outputs(folder: Path, inputs: dict[str, Any]) -> None:
    """Writes inputs.npz, and what ONNX Runtime makes of it as expected.npz."""
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    names = [output.name for output in session.get_outputs()]
    outputs = dict(zip(names, session.run(names, inputs), strict=True))
    np.savez(folder / "inputs.npz", **inputs)
    np.savez(folder / "expected.npz", **outputs)


def export(folder: Path, model: nn.Module, image: Tensor, dynamic: bool = False) -> None:
    """Exports a model of one image. With `dynamic`, its batch, height and width stay open."""
    axes = {"input": {0: "batch", 2: "height", 3: "width"}} if dynamic else None
    torch.onnx.export(
        model.eval(),
        (image,),
        folder / "model.onnx",
        input_names=["input"],
        output_names=["output"],
        dynamic_axes=axes,
        opset_version=17,
        dynamo=False,
    )
    save_inputs_and_outputs(folder, {"input": image.numpy()})


def seeded(build: Callable[[], nn.Module], height: int, width: int, dynamic: bool = False) -> Exporter:
    """Makes the exporter of a network with seeded weights."""

    def export_seeded(folder: Path) -> None:
        model = calibrated(build(), photo(256, 256))
        export(folder, model, photo(height, width), dynamic)

    return export_seeded


def resnet(name: str) -> Exporter:
    """Makes the exporter of one of timm's ResNets, with its published weights."""

    def export_resnet(folder: Path) -> None:
        normalize = torchvision.transforms.Normalize(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))
        export(folder, timm.create_model(name, pretrained=True), normalize(photo(224, 224)))

    return export_resnet


def vit(folder: Path) -> None:
    model = ViTForImageClassification.from_pretrained("google/vit-base-patch16-224").eval()
    image = photo(224, 224) * 2 - 1
    # This uses the current exporter, which writes the weights to an external data file.
    torch.onnx.export(model, (image,), folder / "model.onnx", input_names=["input"], output_names=["output"])
    save_inputs_and_outputs(folder, {"input": image.numpy()})


def minilm(folder: Path) -> None:
    shutil.copy(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), folder / "model.onnx")
    ids = np.random.default_rng(0).integers(1000, 20000, (1, 128))
    save_inputs_and_outputs(
        folder, {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    )


EXPORTERS: dict[str, Exporter] = {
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
        if not zoo.is_exported(folder):
            print(f"exporting {folder}", file=sys.stderr)
            folder.mkdir(parents=True, exist_ok=True)
            torch.manual_seed(0)
            # Standard output is kept for the race's table.
            with contextlib.redirect_stdout(sys.stderr):
                EXPORTERS[folder.name](folder)


if __name__ == "__main__":
    main()
