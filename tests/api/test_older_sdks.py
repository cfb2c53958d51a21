"""Releases of the SageMaker SDK that are older than the newest 2.x."""

import sys

# These stand for SDK 2.183, whose schema refuses the key that turns telemetry off.
SETTINGS_OF_2023 = """
import json, jsonschema
def load(path):
    settings = json.load(open(path))
    jsonschema.validate(settings, {})
    return settings
"""
VALIDATOR = """
def validate(settings, schema):
    raise ValueError("refused")
"""
LAUNCH = """
import os, pathlib
from sagemaker.config import config
print(config.load(os.environ["SAGEMAKER_USER_CONFIG_OVERRIDE"])["SchemaVersion"])
pathlib.Path("own.json").write_text('{"SageMaker": {"Mistake": 1}}')
try:
    config.load("own.json")
except ValueError as error:
    print(error)
"""


def test_an_sdk_whose_schema_lacks_our_keys_takes_our_settings_and_still_checks_the_users(server, shed):
    shed.write("sagemaker/__init__.py")
    shed.write("sagemaker/config/config.py", SETTINGS_OF_2023)
    shed.write("jsonschema.py", VALIDATOR)
    launch = shed.write("launch.py", LAUNCH)
    assert shed.cli("exec", "--", sys.executable, launch).stdout.split() == ["1.0", "refused"]
