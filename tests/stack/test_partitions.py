"""Workers in network namespaces of their own, with a partition between them and Redis."""

from pathlib import Path

from support import ledger, network


def test_a_partition_loses_nothing_and_doubles_nothing():
    network.run_apart(Path(__file__).with_name("partitioned.py"))
    assert ledger.count("pay") == 11
