"""Each provider's real library, pointed at a server on loopback with a dummy key."""

import os
from urllib.parse import urlsplit

KEY, ACCESS_KEY_ID = "dummy-key-0123456789", "DUMMYACCESSKEYID"
MODEL_NAMES = {
    "openai-chat": "gpt-4o-mini",
    "openai-responses": "gpt-6.1-sol",
    "anthropic": "claude-sonnet-5-5",
    "google": "gemini-3.5-flash-lite",
    "bedrock": "us.anthropic.claude-sonnet-4-5-20250929-v1:0",
    "groq": "openai/gpt-oss-120b",
    "mistral": "mistral-large-latest",
}
WIRES = tuple(MODEL_NAMES)
# Without these, boto reads the developer's files, and asks the cloud's metadata address for credentials.
_ISOLATION = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
}


def environment(url):
    """For models that are given by name. Mistral's library has no variable for its address, so it gets no key."""
    assert urlsplit(url).hostname == "127.0.0.1", url
    return _ISOLATION | {
        "OPENAI_BASE_URL": f"{url}/v1",
        "ANTHROPIC_BASE_URL": url,
        "GOOGLE_GEMINI_BASE_URL": url,
        "GROQ_BASE_URL": url,
        "AWS_ENDPOINT_URL": url,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_ACCESS_KEY_ID": ACCESS_KEY_ID,
        "AWS_SECRET_ACCESS_KEY": KEY,
        **{f"{name}_API_KEY": KEY for name in ("OPENAI", "ANTHROPIC", "GOOGLE", "GROQ")},
    }


def isolate(url):
    """Call it before making a client by hand. The fixture `clean_environment` gives the fresh HOME, and undoes this."""
    assert urlsplit(url).hostname == "127.0.0.1", url
    os.environ.update(_ISOLATION)


def model(wire, url, name=None, *, key=KEY, **options):
    """A pydantic-ai Model, as a user would make it. Only the library of this format is imported."""
    isolate(url)
    if wire in ("openai-chat", "openai-responses"):
        from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
        from pydantic_ai.providers.openai import OpenAIProvider

        kind = OpenAIChatModel if wire == "openai-chat" else OpenAIResponsesModel
        provider = OpenAIProvider(base_url=f"{url}/v1", api_key=key)
    elif wire == "anthropic":
        from pydantic_ai.models.anthropic import AnthropicModel
        from pydantic_ai.providers.anthropic import AnthropicProvider

        kind, provider = AnthropicModel, AnthropicProvider(base_url=url, api_key=key)
    elif wire == "google":
        from pydantic_ai.models.google import GoogleModel
        from pydantic_ai.providers.google import GoogleProvider

        kind, provider = GoogleModel, GoogleProvider(base_url=url, api_key=key)
    elif wire == "bedrock":
        from pydantic_ai.models.bedrock import BedrockConverseModel
        from pydantic_ai.providers.bedrock import BedrockProvider

        # boto refuses to send an API key without TLS, so requests are signed instead.
        keys = {"aws_access_key_id": ACCESS_KEY_ID, "aws_secret_access_key": key}
        kind, provider = BedrockConverseModel, BedrockProvider(base_url=url, region_name="us-east-1", **keys)
    elif wire == "groq":
        from pydantic_ai.models.groq import GroqModel
        from pydantic_ai.providers.groq import GroqProvider

        kind, provider = GroqModel, GroqProvider(base_url=url, api_key=key)
    else:
        from pydantic_ai.models.mistral import MistralModel
        from pydantic_ai.providers.mistral import MistralProvider

        kind, provider = MistralModel, MistralProvider(base_url=url, api_key=key)
    return kind(name or MODEL_NAMES[wire], provider=provider, **options)
