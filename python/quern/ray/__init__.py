"""quern on a Ray cluster: stages for Ray Data, and the HTTP API for Ray Serve.

It needs the extra `quern-engine[ray]` on every node.
"""

from quern.ray._data import chat, embed, generate, image
from quern.ray._serve import application

__all__ = ["application", "chat", "embed", "generate", "image"]
