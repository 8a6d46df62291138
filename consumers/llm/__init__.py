"""Model requests, and the steps that follow from their responses."""

import os

# Here, so that they are set before any module of this package imports pydantic-ai.
os.environ.setdefault("PYDANTIC_AI_NO_BANNER", "1")
os.environ.setdefault("PYDANTIC_AI_NO_VERSION_CHECK", "1")
