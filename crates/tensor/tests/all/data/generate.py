"""Writes pillow.bin: what Pillow and torchvision make of a harsh photo, as `preprocess.rs` lists the cases.

It needs a Pillow before 13, which always resizes across first, as torchvision does with tensors.
"""

from pathlib import Path

import numpy as np
from PIL import Image
from torchvision import transforms

index = np.arange(45 * 83 * 3, dtype=np.uint64)
noise = index * index * 2654435761 >> 13 & 255
photo = Image.fromarray(np.where(index // 21 % 3 == 0, noise // 128 * 255, noise).astype(np.uint8).reshape(45, 83, 3))
results = []
for method in (Image.Resampling.BILINEAR, Image.Resampling.BICUBIC):
    results += [photo.resize(size, method) for size in ((17, 11), (2, 1), (83, 7), (9, 50), (90, 3))]
    results += [transforms.CenterCrop(12)(transforms.Resize(side, method)(photo)) for side in (15, 9)]
Path("pillow.bin").write_bytes(b"".join(result.tobytes() for result in results))
