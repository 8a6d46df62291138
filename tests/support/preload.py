"""What every forked command would otherwise spend seconds importing."""
# ruff: noqa: F401

import gc

import anthropic.resources.beta.messages
import fastapi
import genai_prices
import openai.resources.chat
import openai.resources.responses
import pydantic_ai.models.anthropic
import pydantic_ai.models.openai
import pytest
import uvicorn

import perdure.consumers.worker.supervisor
import perdure.ops.cli
import support.processes

gc.freeze()
