"""A stack of convolutions with ReLU, and a gradient for it that suits a CPU.

XLA's own convolution gradients reach as little as a sixth of a CPU's rate for matrix products, and a whole
batch's feature maps overflow its cache. So we take a few images at a time through all the layers, and write
each gradient as a product with the matrix of their patches.
"""

import functools
import itertools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Shaped

Maps = Shaped[Array, "batch height width channel"]

_CHUNK = 8 * 84 * 84 * 4  # numbers in the images that are taken at a time: eight Atari stacks
_ACTING = 64  # batches up to this size are convolved whole, which is also what ONNX export sees


class Filter(NamedTuple):
    weight: Float[Array, "kernel kernel in out"]
    bias: Float[Array, "out"]


def convolve(strides: tuple[int, ...], filters: list[Filter], images: Maps) -> Maps:
    """The last layer's output, without padding."""
    if jax.default_backend() != "cpu":
        return _outputs(strides, filters, images)[-1]
    return _on_cpu(strides, filters, images)


def _outputs(strides: tuple[int, ...], filters: list[Filter], images: Maps) -> list[Maps]:
    x, outputs = images.astype(jnp.float32), []
    for stride, (weight, bias) in zip(strides, filters, strict=True):
        axes = "NHWC", "HWIO", "NHWC"
        x = jax.lax.conv_general_dilated(x, weight, (stride, stride), "VALID", dimension_numbers=axes)
        outputs.append(x := jnp.maximum(x + bias[None, None, None], 0))
    return outputs


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _on_cpu(strides: tuple[int, ...], filters: list[Filter], images: Maps) -> Maps:
    if len(images) <= _ACTING or images.size <= _CHUNK:
        return _outputs(strides, filters, images)[-1]
    return _forward(strides, filters, images)[0]


def _forward(strides: tuple[int, ...], filters: list[Filter], images: Maps) -> tuple[Maps, Any]:
    chunks = _chunks(images)
    outputs = jax.lax.map(functools.partial(_outputs, strides, filters), chunks)
    return _join(outputs[-1], len(images)), (filters, chunks, outputs)


def _backward(strides: tuple[int, ...], saved: Any, slope: Maps) -> tuple[list[Filter], Maps | None]:
    filters, chunks, outputs = saved
    blocked = [f._replace(weight=_block_weight(f.weight, s)) for f, s in zip(filters, strides, strict=True)]

    def chunk(total: list[Filter], arrays: Any) -> tuple[list[Filter], Maps]:
        images, outputs, slope = arrays
        grads: list[Filter] = []
        layers = zip(strides, blocked, [images, *outputs], outputs, strict=False)
        for stride, (weight, _), x, y in reversed(list(layers)):
            grad, slope = _layer_gradient(stride, weight, x, jnp.where(y > 0, slope, 0))
            grads.insert(0, grad)
        return jax.tree.map(jnp.add, total, grads), slope

    zeros = jax.tree.map(jnp.zeros_like, blocked)
    totals, by_image = jax.lax.scan(chunk, zeros, (chunks, outputs, _split(slope, *chunks.shape[:2])))
    grads = [
        total._replace(weight=_unblock_weight(total.weight, stride, len(f.weight)))
        for total, stride, f in zip(totals, strides, filters, strict=True)
    ]
    # The compiler drops the images' gradient unless somebody reads it.
    return grads, _join(by_image, len(slope)) if chunks.dtype.kind == "f" else None


_on_cpu.defvjp(_forward, _backward)


def _layer_gradient(stride: int, weight: Array, x: Maps, slope: Maps) -> tuple[Filter, Maps]:
    """By the filter and by the input. Over blocks of stride × stride pixels, every stride is 1."""
    (batch, height, width, outputs), kernel = slope.shape, weight.shape[1]
    offsets = list(itertools.product(range(kernel), repeat=2))
    covered = stride * (height + kernel - 1), stride * (width + kernel - 1)
    # Without the barrier, each slice would do the rearranging anew.
    blocks = jax.lax.optimization_barrier(_block(_fit(x, *covered), stride).astype(jnp.float32))
    patches = jnp.concatenate([blocks[:, i : i + height, j : j + width] for i, j in offsets], axis=-1)
    rows = slope.reshape(-1, outputs)
    grad = Filter((rows.T @ patches.reshape(len(rows), -1)).reshape(weight.shape), rows.sum(axis=0))
    by_patch = (rows @ weight.reshape(outputs, -1)).reshape(batch, height, width, kernel, kernel, -1)
    by_block: Any = sum(
        jnp.pad(by_patch[:, :, :, i, j], ((0, 0), (i, kernel - 1 - i), (j, kernel - 1 - j), (0, 0)))
        for i, j in offsets
    )
    return grad, _fit(_unblock(by_block, stride), *x.shape[1:3])


def _block(x: Maps, side: int) -> Maps:
    """Each square of pixels as one pixel with more channels."""
    batch, height, width, _ = x.shape
    squares = x.reshape(batch, height // side, side, width // side, -1)
    return jnp.concatenate([squares[:, :, row] for row in range(side)], axis=-1)  # faster than a transpose


def _unblock(x: Maps, side: int) -> Maps:
    batch, height, width, _ = x.shape
    return (
        x.reshape(batch, height, width, side, -1)
        .swapaxes(2, 3)
        .reshape(batch, height * side, width * side, -1)
    )


def _block_weight(weight: Array, stride: int) -> Float[Array, "out kernel kernel in"]:
    side = stride * math.ceil(len(weight) / stride)
    return _block(_fit(jnp.moveaxis(weight, -1, 0), side, side), stride)


def _unblock_weight(weight: Array, stride: int, kernel: int) -> Float[Array, "kernel kernel in out"]:
    return jnp.moveaxis(_fit(_unblock(weight, stride), kernel, kernel), 0, -1)


def _fit(x: Maps, height: int, width: int) -> Maps:
    """Cropped, or padded with zeros."""
    margins = 0, height - x.shape[1], width - x.shape[2], 0
    return jax.lax.pad(x, jnp.zeros((), x.dtype), [(0, margin, 0) for margin in margins])


def _chunks(images: Maps) -> Shaped[Array, "chunk image ..."]:
    count = math.ceil(len(images) / max(_CHUNK // math.prod(images.shape[1:]), 1))
    return _split(images, count, math.ceil(len(images) / count))


def _split(x: Maps, count: int, size: int) -> Shaped[Array, "chunk image ..."]:
    """The last chunk is filled up with zeros, which add nothing to a gradient."""
    return jnp.pad(x, [(0, count * size - len(x)), (0, 0), (0, 0), (0, 0)]).reshape(count, size, *x.shape[1:])


def _join(chunks: Array, batch: int) -> Maps:
    return chunks.reshape(-1, *chunks.shape[2:])[:batch]
