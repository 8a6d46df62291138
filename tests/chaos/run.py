"""The program behind `make chaos`. It exits with 1 if a guarantee was broken."""

import argparse
import signal
import sys
from functools import partial

from chaos import cluster_faults, faults
from chaos.defences import DEFENCES
from chaos.trial import Trial
from support.cluster import Cluster
from support.server import RedisServer
from support.site import fresh_site


def run_trial(*, runs, faults, cluster=False, **options):
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the workers are ended too
    with fresh_site(Cluster if cluster else RedisServer) as site:
        site.damaged = [""]  # the trial lists them itself
        return Trial(site, **options).run(runs=runs, faults=faults)


def positive(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is less than 1")
    return int(text)


def defence(text):
    return text.replace(" ", "-").replace("_", "-")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, required=True)
    parser.add_argument("--runs", type=positive, required=True)
    parser.add_argument("--faults", type=positive, required=True)
    parser.add_argument("--without", type=defence, choices=["", *DEFENCES], default="", help="A defence to take out.")
    parser.add_argument("--kinds", nargs="+", choices=cluster_faults.KINDS, help="Deal only these faults.")
    parser.add_argument("--cluster", action="store_true", help="Three primaries, each with a replica.")
    options = parser.parse_args()
    possible = list((cluster_faults if options.cluster else faults).KINDS)
    if lacking := set(options.kinds or ()) - set(possible):
        parser.error(f"{', '.join(sorted(lacking))} needs --cluster")
    options.kinds = options.kinds or possible
    print(f"Seed {options.seed}", flush=True)
    outcome = run_trial(**vars(options), say=partial(print, flush=True))
    print(f"{outcome.orders.total():,} runs and {outcome.faults.total():,} faults in {outcome.seconds:.0f} s")
    for title, counts in (
        ("Runs", outcome.orders),
        ("Faults", outcome.faults),
        ("Missed and tried again", outcome.misses),
        ("Harm done", outcome.harms),
        ("Journal entries", outcome.events),
    ):
        print(f"{title}: {', '.join(f'{name} {count:,}' for name, count in sorted(counts.items())) or 'none'}")
    print(*outcome.violations[:50], f"Violations: {len(outcome.violations)}", sep="\n")
    return 1 if outcome.violations else 0


if __name__ == "__main__":
    sys.exit(main())
