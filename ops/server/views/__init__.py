"""The routes that only the dashboard uses. They are private, and may change."""
