"""What each start of a worker, and a harness's first run in each process, would otherwise spend seconds importing."""

import gc

import genai_prices.data  # noqa: F401
import openai.resources.beta.beta
import openai.resources.chat.chat
import openai.resources.responses.responses  # noqa: F401
import pydantic_ai.mcp  # noqa: F401

import chaos.trial  # noqa: F401
import perdure.consumers.harnesses.harness_step
import perdure.consumers.harnesses.pydantic_ai.run
import perdure.consumers.llm.model_step
import perdure.ops.cli  # noqa: F401
import support.preload  # noqa: F401

gc.freeze()
