"""A JAX loop. `remainder="pad"` gives every batch one shape, so the step compiles once.

usage: python examples/jax_loop.py
"""

import tempfile

import jax
import jax.numpy as jnp
import numpy as np

import prefetchd


def write_data(path: str) -> None:
    with prefetchd.Writer(path) as writer:
        for x in np.random.default_rng(0).normal(size=(5000, 8)).astype(np.float32):
            writer.write({"x": x, "label": int(x[:4].sum() > x[4:].sum())})


def loss_of(weights: jax.Array, batch: dict) -> jax.Array:
    scores = batch["x"] @ weights
    losses = jax.nn.softplus(scores) - batch["label"] * scores
    return jnp.mean(losses, where=batch["valid"])


@jax.jit
def train_step(weights: jax.Array, batch: dict) -> tuple[jax.Array, jax.Array]:
    loss, gradient = jax.value_and_grad(loss_of)(weights, batch)
    return weights - 0.5 * gradient, loss


def main(path: str) -> None:
    features = {"x": prefetchd.Fixed("float32", 8), "label": prefetchd.Fixed("int32")}
    ranks = {"rank": jax.process_index(), "world_size": jax.process_count()}
    weights = jnp.zeros(8)
    with prefetchd.Loader(
        path, 256, features=features, shuffle=True, remainder="pad", **ranks
    ) as loader:
        for epoch in range(4):
            for batch in loader:
                weights, loss = train_step(weights, jax.device_put(batch))
            print(f"epoch {epoch} loss {loss:.3f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        write_data(f"{folder}/train.tfrecord")
        main(f"{folder}/train.tfrecord")
