"""The slow imports that all versions share. It must not import perdure, since each process picks its own."""

import gc

import fastapi  # noqa: F401
import prometheus_client  # noqa: F401
import pydantic_ai.models.function  # noqa: F401
import pytest  # noqa: F401
import redis.asyncio  # noqa: F401
import rich.progress  # noqa: F401
import rq.cli  # noqa: F401
import typer  # noqa: F401
import uvicorn  # noqa: F401

gc.freeze()
