FROM python:3.11-slim AS base

COPY pyproject.toml constraints.txt README.md /src/
COPY sdk /src/sdk
COPY state /src/state
COPY producers /src/producers
COPY consumers /src/consumers
COPY ops /src/ops
RUN pip install --no-cache-dir -c /src/constraints.txt '/src[anthropic,encryption,mcp,otel,postgres]'
RUN useradd --create-home --uid 10001 perdure

USER 10001
WORKDIR /home/perdure
ENV PYTHONUNBUFFERED=1
CMD ["perdure", "worker"]

FROM node:24-slim AS node

# docker build --target coding --build-arg PROGRAMS='NPM_PACKAGE@VERSION ...' .
# Everything goes under /usr, which is all that a Sandbox sees of the image.
FROM base AS coding
USER root
RUN apt-get update \
    && apt-get install --yes --no-install-recommends bubblewrap ca-certificates git openssh-client ripgrep \
    && rm -rf /var/lib/apt/lists/*
COPY --from=node /usr/local/bin/node /usr/local/bin/
COPY --from=node /usr/local/lib/node_modules/npm /usr/local/lib/node_modules/npm
RUN ln -s ../lib/node_modules/npm/bin/npm-cli.js /usr/local/bin/npm \
    && ln -s ../lib/node_modules/npm/bin/npx-cli.js /usr/local/bin/npx
RUN pip install --no-cache-dir -c /src/constraints.txt \
    '/src[claude-agent-sdk,claude-code,codex,fx,langgraph,openai-agents,opencode,pi,pydantic-ai,ssh,virtual]'
ARG PROGRAMS=""
RUN if [ -n "$PROGRAMS" ]; then npm install --global --no-audit --no-fund $PROGRAMS && npm cache clean --force; fi
USER 10001

# The last stage is the default target.
FROM base
