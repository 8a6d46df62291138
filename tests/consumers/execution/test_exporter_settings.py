"""The OTEL_ variables, as shells and files deliver them."""

import os

import pytest

from perdure.consumers.execution import tracing

ENDPOINT = {"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": "http://collector.invalid"}


@pytest.mark.parametrize(
    ("env", "names"),
    [
        ({}, []),
        ({"OTEL_TRACES_EXPORTER": "otlp"}, ["otlp"]),
        ({"OTEL_TRACES_EXPORTER": "otlp_proto_http,otlp,"}, ["otlp"]),
        ({"OTEL_TRACES_EXPORTER": " ", **ENDPOINT}, ["otlp"]),
        ({"OTEL_TRACES_EXPORTER": "None\r", **ENDPOINT}, []),
        ({"OTEL_TRACES_EXPORTER": '"none"', **ENDPOINT}, []),
        ({"OTEL_TRACES_EXPORTER": "otlp, none", **ENDPOINT}, []),
        ({"OTEL_SDK_DISABLED": "TRUE\n", **ENDPOINT}, []),
        ({"OTEL_SDK_DISABLED": "false", **ENDPOINT}, ["otlp"]),
    ],
)
def test_the_exporters_that_the_environment_names(env, names):
    os.environ.update(env)
    assert tracing.exporters() == names
