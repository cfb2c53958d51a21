"""`trainshed exec` puts this folder on PYTHONPATH, and so reaches every Python that its command starts."""

import os
import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec

_here = os.path.dirname(os.path.abspath(__file__))
_runtime = os.path.join(os.path.dirname(_here), "runtime")
if _runtime not in sys.path:
    sys.path.append(_runtime)
__import__("trainshed_job.sdk").sdk.install()

# The sitecustomize that this one hides must still run.
_hidden = PathFinder.find_spec("sitecustomize", [entry for entry in sys.path if os.path.abspath(entry) != _here])
if _hidden and _hidden.loader:
    _hidden.loader.exec_module(module_from_spec(_hidden))
