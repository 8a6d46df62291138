FROM python:3.11-slim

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
