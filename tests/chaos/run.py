"""The program behind `make chaos`. It exits with 1 if a guarantee was broken."""

import argparse
import sys

from chaos.trial import Trial
from support.site import fresh_site


def main():
    parser = argparse.ArgumentParser()
    for name in ("seed", "runs", "faults"):
        parser.add_argument(f"--{name}", type=int, required=True)
    parser.add_argument("--without", choices=["", "fence"], default="", help="A protection to take out of the workers.")
    options = parser.parse_args()
    print(f"Seed {options.seed}", flush=True)
    with fresh_site() as site:
        outcome = Trial(site, **vars(options), say=lambda text: print(text, flush=True)).run()
        site.damaged = [""]  # they are listed below
    print(f"{outcome.runs:,} runs and {outcome.faults.total()} faults in {outcome.seconds:.0f} s")
    for title, counts in (("Faults", outcome.faults), ("Journal entries", outcome.events)):
        print(f"{title}: {', '.join(f'{name} {count:,}' for name, count in sorted(counts.items()))}")
    print(*outcome.violations[:50], f"Violations: {len(outcome.violations)}", sep="\n")
    return 1 if outcome.violations else 0


if __name__ == "__main__":
    sys.exit(main())
