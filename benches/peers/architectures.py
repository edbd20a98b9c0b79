"""The benchmark networks that no library provides."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional


def block(inputs: int, outputs: int, kernel: int = 1, stride: int = 1, act: type = nn.SiLU) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, (kernel - 1) // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), act())


class CrossStage(nn.Module):
    def __init__(self, inputs: int, outputs: int, depth: int = 1, residual: bool = True) -> None:
        super().__init__()
        half = outputs // 2
        self.main, self.side, self.join = block(inputs, half), block(inputs, half), block(outputs, outputs)
        self.units = nn.ModuleList(nn.Sequential(block(half, half), block(half, half, 3)) for _ in range(depth))
        self.residual = residual

    def forward(self, x: Tensor) -> Tensor:
        y = self.main(x)
        for unit in self.units:
            y = y + unit(y) if self.residual else unit(y)
        return self.join(torch.cat([y, self.side(x)], 1))


class PoolPyramid(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.narrow, self.join = block(channels, channels // 2), block(channels * 2, channels)

    def forward(self, x: Tensor) -> Tensor:
        levels = [self.narrow(x)]
        for _ in range(3):
            levels.append(functional.max_pool2d(levels[-1], 5, 1, 2))
        return self.join(torch.cat(levels, 1))


class YoloV5n(nn.Module):
    """The YOLOv5n v7.0 architecture with its anchor decode: [1, 3, 640, 640] to [1, 25200, 85]."""

    ANCHORS = ((10, 13, 16, 30, 33, 23), (30, 61, 62, 45, 59, 119), (116, 90, 156, 198, 373, 326))

    def __init__(self) -> None:
        super().__init__()
        self.to8 = nn.Sequential(
            block(3, 16, 6, 2), block(16, 32, 3, 2), CrossStage(32, 32), block(32, 64, 3, 2), CrossStage(64, 64, 2)
        )
        self.to16 = nn.Sequential(block(64, 128, 3, 2), CrossStage(128, 128, 3))
        self.to32 = nn.Sequential(block(128, 256, 3, 2), CrossStage(256, 256), PoolPyramid(256), block(256, 128))
        self.up16 = nn.Sequential(CrossStage(256, 128, residual=False), block(128, 64))
        self.up8 = CrossStage(128, 64, residual=False)
        self.down16, self.out16 = block(64, 64, 3, 2), CrossStage(128, 128, residual=False)
        self.down32, self.out32 = block(128, 128, 3, 2), CrossStage(256, 256, residual=False)
        self.heads = nn.ModuleList(nn.Conv2d(channels, 255, 1) for channels in (64, 128, 256))

    def decode(self, level: int, x: Tensor) -> Tensor:
        batch, _, rows, columns = map(int, x.shape)
        cells = self.heads[level](x).view(batch, 3, 85, rows, columns).permute(0, 1, 3, 4, 2).sigmoid()
        centre, size, scores = cells.split((2, 2, 81), 4)
        grid = torch.from_numpy(np.stack(np.meshgrid(np.arange(columns), np.arange(rows)), -1).astype(np.float32) - 0.5)
        anchors = torch.from_numpy(np.array(self.ANCHORS[level], np.float32).reshape(1, 3, 1, 1, 2))
        boxes = [(centre * 2 + grid) * (8 << level), (size * 2) ** 2 * anchors, scores]
        return torch.cat(boxes, 4).view(batch, -1, 85)

    def forward(self, x: Tensor) -> Tensor:
        at8 = self.to8(x)
        at16 = self.to16(at8)
        at32 = self.to32(at16)
        mid = self.up16(torch.cat([functional.interpolate(at32, scale_factor=2.0), at16], 1))
        small = self.up8(torch.cat([functional.interpolate(mid, scale_factor=2.0), at8], 1))
        medium = self.out16(torch.cat([self.down16(small), mid], 1))
        large = self.out32(torch.cat([self.down32(medium), at32], 1))
        return torch.cat([self.decode(level, y) for level, y in enumerate((small, medium, large))], 1)


class UNet(nn.Module):
    def __init__(self, widths: tuple[int, ...] = (16, 32, 64, 128)) -> None:
        super().__init__()

        def pair(inputs: int, outputs: int) -> nn.Module:
            return nn.Sequential(block(inputs, outputs, 3, act=nn.ReLU), block(outputs, outputs, 3, act=nn.ReLU))

        self.down = nn.ModuleList(pair(i, o) for i, o in zip((3, *widths), widths, strict=False))
        self.grow = nn.ModuleList(nn.ConvTranspose2d(2 * w, w, 2, 2) for w in widths[-2::-1])
        self.up = nn.ModuleList(pair(2 * w, w) for w in widths[-2::-1])
        self.head = nn.Conv2d(widths[0], 1, 1)

    def forward(self, x: Tensor) -> Tensor:
        skips = []
        for stage in self.down[:-1]:
            skips.append(stage(x))
            x = functional.max_pool2d(skips[-1], 2)
        x = self.down[-1](x)
        for grow, stage in zip(self.grow, self.up, strict=True):
            x = stage(torch.cat([skips.pop(), grow(x)], 1))
        return self.head(x).sigmoid()


def espcn() -> nn.Module:
    """Sub-pixel super-resolution, times two."""
    return nn.Sequential(
        nn.Conv2d(3, 64, 5, padding=2), nn.ReLU(), nn.Conv2d(64, 32, 3, padding=1), nn.ReLU(),
        nn.Conv2d(32, 12, 3, padding=1), nn.PixelShuffle(2),
    )  # fmt: skip
