"""The protocols of chat front ends, for `perdure serve` and for an app's own FastAPI."""
