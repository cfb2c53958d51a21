"""A TensorFlow server for the task that `TF_CONFIG` names. It holds what the ranks put there, until it is ended."""

import json
import os

import tensorflow.compat.v2 as tf

if __name__ == "__main__":
    config = json.loads(os.environ["TF_CONFIG"])
    task = config["task"]
    cluster = tf.train.ClusterSpec(config["cluster"])
    server = tf.distribute.Server(cluster, task["type"], task["index"], protocol="grpc")
    server.join()
