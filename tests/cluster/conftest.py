import pytest

from support.cluster import Cluster
from support.site import Site


@pytest.fixture
def site(cluster_site):
    return cluster_site


@pytest.fixture
def own_site(tmp_path):
    """Makes a site on a cluster that the test may break."""

    def make(*settings, **options):
        cluster = Cluster(tmp_path / "cluster", *settings, **options).__enter__()
        made.append(Site(tmp_path, cluster.url, cluster))
        return made[-1]

    made = []
    yield make
    for site in made:
        for command in site.commands:
            print(f"--- perdure {command.arguments[:3]}\n{command.err[-5000:]}")
        try:
            site.close()
        finally:
            site.cluster.__exit__()
