"""Runs open models from their files as published.

>>> model = quern.load("HuggingFaceTB/SmolLM2-135M-Instruct")
>>> print(model.chat("What is the capital of France?"))
"""

from quern._core import VERSION as __version__
from quern._errors import Error, InputError
from quern._inputs import Audio, Video
from quern._model import Model, load
from quern._reply import Reply, ToolCall

__all__ = [
    "Audio",
    "Error",
    "InputError",
    "Model",
    "Reply",
    "ToolCall",
    "Video",
    "__version__",
    "load",
]
