"""Models on clients that an app built itself, and told to try each request three times."""

from support.wires.clients import ACCESS_KEY_ID, KEY, MODEL_NAMES, isolate


def model(wire, url, mode="standard"):
    """`mode` is boto's."""
    isolate(url)
    if wire.startswith("openai"):
        from openai import AsyncOpenAI
        from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
        from pydantic_ai.providers.openai import OpenAIProvider

        kind = OpenAIChatModel if wire == "openai-chat" else OpenAIResponsesModel
        provider = OpenAIProvider(openai_client=AsyncOpenAI(base_url=url, api_key=KEY, max_retries=2))
    elif wire == "anthropic":
        from anthropic import AsyncAnthropic
        from pydantic_ai.models.anthropic import AnthropicModel
        from pydantic_ai.providers.anthropic import AnthropicProvider

        client = AsyncAnthropic(base_url=url, api_key=KEY, max_retries=2)
        kind, provider = AnthropicModel, AnthropicProvider(anthropic_client=client)
    elif wire == "google":
        from google.genai import Client
        from pydantic_ai.models.google import GoogleModel
        from pydantic_ai.providers.google import GoogleProvider

        options = {"base_url": url, "retry_options": {"attempts": 3, "initial_delay": 0.01, "jitter": 0.01}}
        kind, provider = GoogleModel, GoogleProvider(client=Client(api_key=KEY, http_options=options))
    elif wire == "bedrock":
        import boto3
        from botocore.config import Config
        from pydantic_ai.models.bedrock import BedrockConverseModel
        from pydantic_ai.providers.bedrock import BedrockProvider

        config = Config(retries={"total_max_attempts": 3, "mode": mode})
        session = boto3.Session(ACCESS_KEY_ID, KEY, region_name="us-east-1")
        client = session.client("bedrock-runtime", endpoint_url=url, config=config)
        kind, provider = BedrockConverseModel, BedrockProvider(bedrock_client=client)
    elif wire == "groq":
        from groq import AsyncGroq
        from pydantic_ai.models.groq import GroqModel
        from pydantic_ai.providers.groq import GroqProvider

        kind, provider = GroqModel, GroqProvider(groq_client=AsyncGroq(base_url=url, api_key=KEY, max_retries=2))
    else:
        from mistralai.client import Mistral
        from mistralai.client.utils import BackoffStrategy, RetryConfig
        from pydantic_ai.models.mistral import MistralModel
        from pydantic_ai.providers.mistral import MistralProvider

        retries = RetryConfig("backoff", BackoffStrategy(10, 10, 1, 60_000), True)  # it counts time, and not tries
        client = Mistral(server_url=url, api_key=KEY, retry_config=retries)
        kind, provider = MistralModel, MistralProvider(mistral_client=client)
    return kind(MODEL_NAMES[wire], provider=provider)
