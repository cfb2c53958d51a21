"""Twenty small steps of Keras's `fit`."""

import os

import numpy as np
import tensorflow as tf

layers = tf.keras.layers
network = tf.keras.Sequential([tf.keras.Input([20]), layers.Dense(64, "relu"), layers.Dense(1)])
network.compile(tf.keras.optimizers.Adam(float(os.environ.get("SM_HP_RATE", "0.001"))), "mse")
rows = np.random.default_rng().normal(size=(640, 20))
history = network.fit(rows, rows.sum(1), batch_size=32, verbose=0).history
print(f"loss={history['loss'][0]}")
network.save_weights(f"{os.environ['SM_MODEL_DIR']}/model.weights.h5")
