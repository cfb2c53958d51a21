"""Trainshed's replacement for the parts of SageMaker's inference toolkit that handlers import.

If the real package is installed, its modules come first: it also has those that run a container's model server.
"""

import pkgutil

__path__ = list(reversed(pkgutil.extend_path(__path__, __name__)))
