"""Entering a workflow again and again: its operations, their order, and their match with what is stored."""
