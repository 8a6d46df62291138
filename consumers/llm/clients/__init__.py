"""The providers' client libraries, held to perdure's retries, deadlines and errors.

tests/providers/libraries/ has a contract test for each private name and default that this package relies on.
"""
