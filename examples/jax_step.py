"""A jitted JAX step on batches that are sharded over all devices: which class is at each anchor?

Run `python examples/jax_step.py [DATA]`. DATA has a "train" split, and is by default the demo
dataset. On several hosts, call `jax.distributed.initialize()` first, and change nothing else.
"""

import argparse
from itertools import pairwise

import jax
from jax import numpy as jnp

import evenfeed as ef

LEVEL, WIDTHS = 3, (3, 16, 32, 64)


def initial_weights(classes):
    shapes = [(3, 3, *pair) for pair in pairwise(WIDTHS)]
    shapes.append((WIDTHS[-1], classes + 1))
    keys, draw = jax.random.split(jax.random.key(0), len(shapes)), jax.nn.initializers.he_normal()
    return [draw(key, shape) for key, shape in zip(keys, shapes, strict=True)]


def loss_of(weights, images, classes):
    x = images / 127.5 - 1  # they travel as uint8, and are normalised on the device
    for kernel in weights[:-1]:
        layout = ("NHWC", "HWIO", "NHWC")
        x = jax.nn.relu(jax.lax.conv_general_dilated(x, kernel, (2, 2), "SAME", None, None, layout))
    # Background, -1, takes the first logit. An ignored anchor, -2, takes none.
    wanted = jax.nn.one_hot(classes[..., 0] + 1, weights[-1].shape[1])
    return -jnp.mean(jnp.sum(wanted * jax.nn.log_softmax(x @ weights[-1]), axis=-1))


@jax.jit
def train_step(weights, images, classes):
    loss, gradients = jax.value_and_grad(loss_of)(weights, images, classes)
    return jax.tree.map(lambda weight, slope: weight - 0.05 * slope, weights, gradients), loss


def main(data, steps):
    mesh = jax.sharding.Mesh(jax.devices(), ["data"])
    anchors = ef.Anchors(LEVEL, LEVEL, num_scales=1, aspect_ratios=(1.0,))
    loader = ef.Loader(
        data,
        ef.recipes.RetinaNet(128, anchors=anchors, dtype="uint8"),
        batch_size=8 * jax.local_device_count(),
        strategy=ef.RepeatFactor(data),
        framework="jax",
        device=jax.NamedSharding(mesh, jax.sharding.PartitionSpec("data")),
    )
    weights = initial_weights(len(data.classes))
    for step, batch in enumerate(loader.steps(steps), 1):
        weights, loss = train_step(weights, batch["image"], batch["cls_targets"][LEVEL])
        print(f"step {step} loss {loss:.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", nargs="?")
    parser.add_argument("--steps", type=int, default=100)
    path, steps = vars(parser.parse_args()).values()
    main(ef.load_dataset(path, split="train") if path else ef.demo_dataset(), steps)
