"""Cron expressions, and the schedules that clients make at run time."""
