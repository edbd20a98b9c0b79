"""The benchmark networks that no library provides."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional


def block(inputs: int, outputs: int, kernel: int = 1, stride: int = 1, activation: type = nn.SiLU) -> nn.Module:
    """Makes a padded convolution, followed by a batch norm and an activation."""
    conv = nn.Conv2d(inputs, outputs, kernel, stride, padding=(kernel - 1) // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), activation())


def doubled(x: Tensor) -> Tensor:
    return functional.interpolate(x, scale_factor=2.0)


class CrossStage(nn.Module):
    """YOLOv5's C3 block: half of the channels pass through `depth` bottlenecks, and half go round them."""

    def __init__(self, inputs: int, outputs: int, depth: int = 1, residual: bool = True) -> None:
        super().__init__()
        half = outputs // 2
        self.main = block(inputs, half)
        self.side = block(inputs, half)
        self.join = block(outputs, outputs)
        self.units = nn.ModuleList(nn.Sequential(block(half, half), block(half, half, kernel=3)) for _ in range(depth))
        self.residual = residual

    def forward(self, x: Tensor) -> Tensor:
        y = self.main(x)
        for unit in self.units:
            y = y + unit(y) if self.residual else unit(y)
        return self.join(torch.cat([y, self.side(x)], dim=1))


class PoolPyramid(nn.Module):
    """YOLOv5's SPPF block: three max pools in a row, whose results are all concatenated."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.narrow = block(channels, channels // 2)
        self.join = block(channels * 2, channels)

    def forward(self, x: Tensor) -> Tensor:
        levels = [self.narrow(x)]
        for _ in range(3):
            levels.append(functional.max_pool2d(levels[-1], kernel_size=5, stride=1, padding=2))
        return self.join(torch.cat(levels, dim=1))


class YoloV5n(nn.Module):
    """The YOLOv5n v7.0 architecture with its anchor decode: [1, 3, 640, 640] to [1, 25200, 85].

    The number in a part's name is the stride of its output, in pixels of the image.
    """

    STRIDES = (8, 16, 32)
    # The widths and heights of the anchors of each level.
    ANCHORS = (
        ((10, 13), (16, 30), (33, 23)),
        ((30, 61), (62, 45), (59, 119)),
        ((116, 90), (156, 198), (373, 326)),
    )
    ANCHORS_PER_CELL = 3
    # A box has a centre, a size and scores: one for holding an object, and one for each of 80 classes.
    BOX_PARTS = (2, 2, 81)
    VALUES_PER_BOX = sum(BOX_PARTS)

    def __init__(self) -> None:
        super().__init__()
        # The backbone.
        self.to8 = nn.Sequential(
            block(3, 16, kernel=6, stride=2),
            block(16, 32, kernel=3, stride=2),
            CrossStage(32, 32),
            block(32, 64, kernel=3, stride=2),
            CrossStage(64, 64, depth=2),
        )
        self.to16 = nn.Sequential(block(64, 128, kernel=3, stride=2), CrossStage(128, 128, depth=3))
        self.to32 = nn.Sequential(
            block(128, 256, kernel=3, stride=2),
            CrossStage(256, 256),
            PoolPyramid(256),
            block(256, 128),
        )

        # The neck, which goes up to the finest level and down again.
        self.up16 = nn.Sequential(CrossStage(256, 128, residual=False), block(128, 64))
        self.up8 = CrossStage(128, 64, residual=False)
        self.down16 = block(64, 64, kernel=3, stride=2)
        self.out16 = CrossStage(128, 128, residual=False)
        self.down32 = block(128, 128, kernel=3, stride=2)
        self.out32 = CrossStage(256, 256, residual=False)

        values_per_cell = self.ANCHORS_PER_CELL * self.VALUES_PER_BOX
        self.heads = nn.ModuleList(nn.Conv2d(channels, values_per_cell, 1) for channels in (64, 128, 256))

    def decode(self, level: int, x: Tensor) -> Tensor:
        """Turns one level's features into a row for each box, in pixels of the image."""
        batch, _, rows, columns = map(int, x.shape)
        cells = self.heads[level](x).view(batch, self.ANCHORS_PER_CELL, self.VALUES_PER_BOX, rows, columns)
        centres, sizes, scores = cells.permute(0, 1, 3, 4, 2).sigmoid().split(self.BOX_PARTS, dim=4)

        # These are made with NumPy, so that the exporter sees them as constants.
        positions = np.stack(np.meshgrid(np.arange(columns), np.arange(rows)), axis=-1)
        grid = torch.from_numpy(positions.astype(np.float32) - 0.5)
        anchors = torch.from_numpy(np.array(self.ANCHORS[level], np.float32).reshape(1, -1, 1, 1, 2))

        centres = (centres * 2 + grid) * self.STRIDES[level]
        sizes = (sizes * 2) ** 2 * anchors
        return torch.cat([centres, sizes, scores], dim=4).view(batch, -1, self.VALUES_PER_BOX)

    def forward(self, x: Tensor) -> Tensor:
        at8 = self.to8(x)
        at16 = self.to16(at8)
        at32 = self.to32(at16)

        middle = self.up16(torch.cat([doubled(at32), at16], dim=1))
        small = self.up8(torch.cat([doubled(middle), at8], dim=1))
        medium = self.out16(torch.cat([self.down16(small), middle], dim=1))
        large = self.out32(torch.cat([self.down32(medium), at32], dim=1))

        boxes = [self.decode(level, features) for level, features in enumerate((small, medium, large))]
        return torch.cat(boxes, dim=1)


def double_block(inputs: int, outputs: int) -> nn.Module:
    """Makes the two 3×3 convolutions of one level of a U-Net."""
    return nn.Sequential(
        block(inputs, outputs, kernel=3, activation=nn.ReLU),
        block(outputs, outputs, kernel=3, activation=nn.ReLU),
    )


class UNet(nn.Module):
    """A U-Net from a colour image to a mask, with `widths` channels on its levels."""

    def __init__(self, widths: tuple[int, ...] = (16, 32, 64, 128)) -> None:
        super().__init__()
        decoder_widths = list(reversed(widths[:-1]))
        self.down = nn.ModuleList(double_block(inputs, outputs) for inputs, outputs in pairwise((3, *widths)))
        self.grow = nn.ModuleList(nn.ConvTranspose2d(2 * width, width, 2, stride=2) for width in decoder_widths)
        self.up = nn.ModuleList(double_block(2 * width, width) for width in decoder_widths)
        self.head = nn.Conv2d(widths[0], 1, 1)

    def forward(self, x: Tensor) -> Tensor:
        skips = []
        for stage in self.down[:-1]:
            x = stage(x)
            skips.append(x)
            x = functional.max_pool2d(x, 2)
        x = self.down[-1](x)

        for grow, stage in zip(self.grow, self.up, strict=True):
            x = stage(torch.cat([skips.pop(), grow(x)], dim=1))
        return self.head(x).sigmoid()


def espcn() -> nn.Module:
    """Makes a sub-pixel super-resolution network that doubles an image's sides."""
    return nn.Sequential(
        nn.Conv2d(3, 64, 5, padding=2),
        nn.ReLU(),
        nn.Conv2d(64, 32, 3, padding=1),
        nn.ReLU(),
        nn.Conv2d(32, 12, 3, padding=1),
        nn.PixelShuffle(2),
    )
