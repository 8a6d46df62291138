"""`perdure serve`: the HTTP API, the dashboard and the fleet's metrics."""
