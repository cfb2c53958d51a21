"""Handlers that import `sagemaker_inference`."""

import numpy as np
import pytest

from support.endpoints import CSV, NPY, serving

HANDLERS = """
import http.client
from sagemaker_inference import content_types, decoder, encoder, environment, errors, utils
from sagemaker_inference.default_inference_handler import DefaultInferenceHandler

class Busy(errors.BaseInferenceToolkitError):
    def __init__(self):
        super().__init__(http.client.TOO_MANY_REQUESTS, "come back later", "Busy")

def model_fn(folder):
    return int(utils.read_file(f"{environment.model_dir}/factor"))

def input_fn(body, content_type):
    return decoder.decode(body, content_type)

def predict_fn(rows, factor):
    if rows.size == 1:
        raise Busy() if rows == 0 else errors.GenericInferenceToolkitError(int(rows), "three columns are needed")
    return rows * factor

output_fn = DefaultInferenceHandler().default_output_fn
"""


@pytest.mark.index
def test_handlers_convert_bodies_with_the_toolkit_and_its_errors_keep_their_status(shed):
    shed.use_index()
    shed.write("model/code/inference.py", HANDLERS)
    shed.write("model/factor", "2")
    with serving(shed, "model", "--framework", "sklearn") as endpoint:
        assert endpoint.invoke([[1, 2, 3]]).value == [[2, 4, 6]]
        assert endpoint.invoke("1,2\n3,4\n", CSV, Accept=f"text/html, {CSV}").body == b"2,4\n6,8\n"
        assert endpoint.invoke(np.array([0.5, 1]), Accept=NPY).value.tolist() == [1, 2]
        endpoint.invoke(422).says(422, "three columns are needed")
        endpoint.invoke(0).says(429, "come back later")
        endpoint.invoke(200).says(500, "GenericInferenceToolkitError")
        endpoint.invoke("1", "text/html").says(500, "Content type text/html is not supported")
        endpoint.invoke(np.array([{}, {}])).says(500, "allow_pickle")
    assert "got 422: three columns are needed (inference.py, line" in (shed.root / "serve.log").read_text()


def test_the_real_toolkit_comes_before_the_drop_in(shed):
    shed.write("real/sagemaker_inference/__init__.py")
    shed.write("real/sagemaker_inference/model_server.py")
    shed.write("real/sagemaker_inference/errors.py", "IS_REAL = True")
    script = f"""
        sys.path.append("{shed.work}/real")
        from sagemaker_inference import errors, model_server
        report(errors.IS_REAL)
    """
    assert shed.report(script, "--env", f"SHOWN={shed.work}/real") is True
