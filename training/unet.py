"""A 2D or 3D U-Net for CPU inference: it computes at half resolution, and reads a coarse context tile."""

import torch
from torch import Tensor, nn
from torch.nn import functional

#: The context tile has this many times the spacing of the fine tile.
CONTEXT_FACTOR = 4
#: The context tile extends this many fine voxels beyond each face of the fine tile.
CONTEXT_MARGIN = 32
#: The part of the context encoder's output that covers the fine tile.
CONTEXT_CENTER = slice(CONTEXT_MARGIN // (4 * CONTEXT_FACTOR), -CONTEXT_MARGIN // (4 * CONTEXT_FACTOR))


def make_convolution(ndim: int, inputs: int, outputs: int, size: int = 3, stride: int = 1) -> nn.Module:
    """A convolution with batch normalisation, whose output size is the input size over ``stride``."""
    convolution, normalization = (nn.Conv2d, nn.BatchNorm2d) if ndim == 2 else (nn.Conv3d, nn.BatchNorm3d)
    padding = (size - stride) // 2
    return nn.Sequential(
        convolution(inputs, outputs, size, stride, padding, bias=False), normalization(outputs)
    )


class ResidualStage(nn.Module):
    """``depth`` convolutions, each with an identity shortcut."""

    def __init__(self, ndim: int, channels: int, depth: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(make_convolution(ndim, channels, channels) for _ in range(depth))

    def forward(self, features: Tensor) -> Tensor:
        features = features.relu()
        for layer in self.layers:
            features = (features + layer(features)).relu()
        return features


class UNet(nn.Module):
    """Maps a fine tile and its context tile to ``output_count`` maps at the fine tile's resolution.

    Args:
        widths: Channel counts at 1/2, 1/4, 1/8 and 1/16 of the fine resolution.
        depths: Convolutions in the encoder and in the decoder at 1/2, 1/4 and 1/8.
    """

    def __init__(
        self,
        ndim: int,
        input_count: int,
        output_count: int,
        widths: tuple[int, int, int, int],
        depths: tuple[tuple[int, int], ...],
    ) -> None:
        super().__init__()
        self.ndim, self.output_count = ndim, output_count
        self.downsampling = nn.ModuleList(
            [
                make_convolution(ndim, input_count, widths[0], 4, 2),
                *(make_convolution(ndim, widths[level], widths[level + 1], 2, 2) for level in range(2)),
            ]
        )
        self.encoder, self.decoder = (
            nn.ModuleList(ResidualStage(ndim, widths[level], depths[level][side]) for level in range(3))
            for side in range(2)
        )
        self.upsampling = nn.ModuleList(
            make_convolution(ndim, widths[level + 1], widths[level], 1) for level in range(3)
        )
        self.context_encoder = nn.Sequential(
            make_convolution(ndim, input_count, 32, 4, 2),
            ResidualStage(ndim, 32, 1),
            make_convolution(ndim, 32, widths[3], 2, 2),
            ResidualStage(ndim, widths[3], 3),
        )
        self.head = (nn.Conv2d if ndim == 2 else nn.Conv3d)(widths[0], output_count * 2**ndim, 1)

    def forward(self, tile: Tensor, context: Tensor) -> Tensor:
        skips, features = [], tile
        for downsample, stage in zip(self.downsampling, self.encoder, strict=True):
            features = stage(downsample(features))
            skips.append(features)
        features = self._crop_context(self.context_encoder(context))
        for level in (2, 1, 0):
            upsampled = self._upsample_features(self.upsampling[level](features))
            features = self.decoder[level](skips[level] + upsampled.to(skips[level].dtype))
        return self._shuffle_subvoxels(self.head(features))

    def _crop_context(self, features: Tensor) -> Tensor:
        return features[(..., *[CONTEXT_CENTER] * self.ndim)]

    def _upsample_features(self, features: Tensor) -> Tensor:
        return functional.interpolate(features, scale_factor=2.0)

    def _shuffle_subvoxels(self, features: Tensor) -> Tensor:
        batch_size, _, *shape = features.shape
        blocks = features.reshape(batch_size, self.output_count, *[2] * self.ndim, *shape)
        order = [index for axis in range(self.ndim) for index in (2 + self.ndim + axis, 2 + axis)]
        return blocks.permute(0, 1, *order).reshape(batch_size, self.output_count, *(2 * n for n in shape))


def get_memory_format(ndim: int) -> torch.memory_format:
    return torch.channels_last if ndim == 2 else torch.channels_last_3d
