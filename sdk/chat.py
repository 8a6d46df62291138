"""Serve chat front ends from your own FastAPI app, behind your own login."""

from perdure.ops.server.chat.mounted import chat_router

__all__ = ["chat_router"]
