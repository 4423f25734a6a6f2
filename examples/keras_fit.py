"""Fit a Keras classifier that says which classes an image holds.

Run `python examples/keras_fit.py [DATA]`. DATA has a "train" split, and is by default the demo
dataset. It may be a folder per class.
"""

import argparse

import keras

import evenfeed as ef

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("data", nargs="?")
parser.add_argument("--epochs", type=int, default=5)
path, epochs = vars(parser.parse_args()).values()

data = ef.load_dataset(path, split="train") if path else ef.demo_dataset()
strategy = ef.Balanced(data, strength=0.5)
loader = ef.Loader(data, ef.recipes.Classification(64), 32, strategy=strategy, cache="memory")
batches = ef.adapters.tensorflow.as_dataset(loader)
is_multi_hot = batches.element_spec["label"].shape.rank == 2

keras.utils.set_random_seed(0)
layers = [keras.layers.Conv2D(width, 3, strides=2, activation="relu") for width in (16, 32, 64)]
model = keras.Sequential(
    [*layers, keras.layers.GlobalMaxPooling2D(), keras.layers.Dense(len(data.classes))]
)
if is_multi_hot:
    model.compile("adam", keras.losses.BinaryCrossentropy(from_logits=True))
else:
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(True, ignore_class=-1))
pairs = batches.map(lambda batch: (batch["image"], batch["label"]))
model.fit(pairs, epochs=epochs, shuffle=False, verbose=2)
