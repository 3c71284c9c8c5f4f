"""Keras 3.4 can fail when several processes load one file at the same time."""

import multiprocessing
import os
import tempfile

os.environ["KERAS_BACKEND"] = "torch"

import keras


def load_often(file: str) -> None:
    for _ in range(100):
        keras.saving.load_model(file)


with tempfile.TemporaryDirectory() as folder:
    keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)]).save(file := f"{folder}/model.keras")
    with multiprocessing.get_context("fork").Pool(2) as pool:
        pool.map(load_often, [file, file])
