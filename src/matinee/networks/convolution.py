"""The encoder of images."""

import math
from collections.abc import Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, Shaped

from matinee.errors import InputError
from matinee.networks.convolve import Filter, convolve
from matinee.networks.layers import Dense

Convolution = tuple[int, int, int]  # channels, kernel size, stride

NATURE = ((32, 8, 4), (64, 4, 2), (64, 3, 1))  # Mnih et al. 2015
NATURE_SIDE = 36  # the fewest pixels that it takes
SMALL = ((16, 3, 1), (32, 3, 2))


class ConvNet(eqx.Module):
    """Convolutions with ReLU, over images whose height and width are at `axes`."""

    layers: list[Dense]  # each maps one patch to one pixel
    convolutions: tuple[Convolution, ...] = eqx.field(static=True)
    axes: tuple[int, int] = eqx.field(static=True)
    margins: tuple[int, int] = eqx.field(static=True)  # rows and columns of zeros to add
    white: int = eqx.field(static=True)  # the byte that counts as 1
    size: int = eqx.field(static=True)

    def __init__(
        self,
        key: PRNGKeyArray,
        shape: tuple[int, ...],
        axes: tuple[int, int],
        convolutions: Sequence[Convolution] | None,
        white: int = 255,
    ) -> None:
        height, width = shape[axes[0]], shape[axes[1]]
        channels = math.prod(shape) // (height * width)
        self.convolutions = tuple(convolutions or (NATURE if min(height, width) >= NATURE_SIDE else SMALL))
        # SMALL's stride would skip the last row or column of an even side, and on a board every cell counts.
        self.margins = (1 - height % 2, 1 - width % 2) if self.convolutions == SMALL else (0, 0)
        height, width = height + self.margins[0], width + self.margins[1]
        self.layers = []
        for index, (outputs, kernel, stride) in enumerate(self.convolutions):
            if kernel > min(height, width):
                raise InputError(f"convolutions={self.convolutions} needs larger images than {shape}.")
            self.layers.append(
                Dense(jax.random.fold_in(key, index), kernel**2 * channels, outputs, gain=2**0.5)
            )
            height, width, channels = (height - kernel) // stride + 1, (width - kernel) // stride + 1, outputs
        self.axes, self.white, self.size = axes, white, height * width * channels

    def __call__(self, images: Shaped[Array, "batch ..."]) -> Float[Array, "batch size"]:
        x = jnp.moveaxis(images, [1 + axis for axis in self.axes], (1, 2))
        x = x.reshape(*x.shape[:3], -1)
        if any(self.margins):
            x = jnp.pad(x, [(0, 0), *((0, margin) for margin in self.margins), (0, 0)])
        filters = [
            Filter(layer.weight.reshape(kernel, kernel, -1, outputs), jnp.asarray(layer.bias))
            for layer, (outputs, kernel, _) in zip(self.layers, self.convolutions, strict=True)
        ]
        if x.dtype == jnp.uint8:  # scaling the filter, not the images, lets them stay bytes for longer
            filters[0] = filters[0]._replace(weight=filters[0].weight / self.white)
        strides = tuple(stride for *_, stride in self.convolutions)
        return convolve(strides, filters, x).reshape(len(x), self.size)
