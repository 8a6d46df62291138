"""The program behind `make chaos`. It exits with 1 if a guarantee was broken."""

import argparse
import signal
import sys
from functools import partial

from chaos.defences import DEFENCES
from chaos.faults import KINDS
from chaos.trial import Trial
from support.site import fresh_site


def run_trial(*, runs, faults, **options):
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the workers are ended too
    with fresh_site() as site:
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
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS), help="Deal only these faults.")
    options = parser.parse_args()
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
