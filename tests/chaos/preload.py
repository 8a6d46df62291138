"""What each of a trial's thousands of processes would otherwise import or build for itself."""

import gc

import genai_prices.data  # noqa: F401
import openai.resources.beta.beta
import openai.resources.chat.chat
import openai.resources.responses.responses  # noqa: F401
import pydantic_ai.mcp
import pydantic_ai.models.openai

import chaos.trial  # noqa: F401
import perdure.consumers.harnesses.harness_step
import perdure.consumers.harnesses.pydantic_ai.run
import perdure.consumers.llm.model_step
import perdure.ops.cli  # noqa: F401
from perdure.state.redis import bundler, scripts

pydantic_ai.messages.ModelMessagesTypeAdapter.rebuild()
for script in scripts.STUBS:
    bundler.bundle(script)
gc.freeze()
