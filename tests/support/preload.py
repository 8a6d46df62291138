"""What every forked command would otherwise spend seconds importing."""

import gc

import anthropic.resources.beta.messages  # noqa: F401
import openai.resources.chat
import openai.resources.responses  # noqa: F401
import pydantic_ai.models.anthropic
import pydantic_ai.models.openai  # noqa: F401
import pytest  # noqa: F401

import support.processes  # noqa: F401

gc.freeze()
