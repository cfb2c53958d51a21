"""What no server can beat: `predict_fn` in a loop. For each line of input, prints its calls a second."""

import os
import sys
import time

import handlers

model = handlers.model_fn(os.environ["SM_MODEL_DIR"])
rows = handlers.input_fn(sys.argv[1], "application/json")
for seconds in map(float, sys.stdin):
    calls = 0
    began = time.perf_counter()
    while time.perf_counter() - began < seconds:
        handlers.predict_fn(rows, model)
        calls += 1
    print(calls / (time.perf_counter() - began), flush=True)
