"""A trained 3D `UNet` rewritten with 2D convolutions, for export.

ONNX Runtime has blocked CPU kernels for 2D convolutions only, and they are two to three times as fast.
Feature maps are laid out as [slice, channel, row, column], and neighbouring slices become channels.
"""

import copy

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import fuse_conv_bn_eval

from training.unet import CONTEXT_CENTER, UNet


class SliceConvolution(nn.Module):
    def __init__(self, convolution: nn.Conv3d) -> None:
        super().__init__()
        self.size, self.stride, self.padding = (
            convolution.kernel_size[0],
            convolution.stride[0],
            convolution.padding[0],
        )
        self.weight = nn.Parameter(convolution.weight.detach().transpose(1, 2).flatten(1, 2).contiguous())
        self.bias = convolution.bias

    def forward(self, features: Tensor) -> Tensor:
        if self.padding:
            border = torch.zeros(self.padding, *features.shape[1:])
            features = torch.cat([border, features, border])
        if self.size == self.stride:
            stacked = features.reshape(-1, self.size * features.shape[1], *features.shape[2:])
        else:
            count = len(features) - self.size + 1
            stacked = torch.cat([features[tap : tap + count : self.stride] for tap in range(self.size)], 1)
        return functional.conv2d(stacked, self.weight, self.bias, self.stride, self.padding)


class SliceUNet(UNet):
    """Computes the same function as the 3D ``unet``, for a batch of one tile."""

    def __init__(self, unet: UNet) -> None:
        self.__dict__.update(copy.deepcopy(unet).eval().__dict__)
        for module in list(self.modules()):
            if isinstance(module, nn.Sequential) and isinstance(module[0], nn.Conv3d):
                module[0], module[1] = SliceConvolution(fuse_conv_bn_eval(*module)), nn.Identity()
        self.head = SliceConvolution(self.head)

    def forward(self, tile: Tensor, context: Tensor) -> Tensor:
        return super().forward(tile[0].transpose(0, 1), context[0].transpose(0, 1))

    def _crop_context(self, features: Tensor) -> Tensor:
        return features[CONTEXT_CENTER, :, CONTEXT_CENTER, CONTEXT_CENTER]

    def _upsample_features(self, features: Tensor) -> Tensor:
        planes = functional.interpolate(features, scale_factor=2.0)
        return torch.stack([planes, planes], 1).flatten(0, 1)

    def _shuffle_subvoxels(self, features: Tensor) -> Tensor:
        planes = functional.pixel_shuffle(features, 2)
        blocks = planes.reshape(len(planes), self.output_count, 2, *planes.shape[2:])
        return blocks.transpose(0, 1).flatten(1, 2)[None]
