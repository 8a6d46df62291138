"""Run the ordinary trial without each defence, for several seeds. It exits with 1 unless every removal is caught."""

import argparse
import sys

from chaos.defences import DEFENCES
from chaos.run import defence, run_trial

SEEDS = (4177, 1, 2, 3, 4)
RUNS, FAULTS = 1500, 100


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    parser.add_argument("--without", type=defence, choices=DEFENCES, nargs="+", default=list(DEFENCES))
    options, caught = parser.parse_args(), 0
    for name in options.without:
        for seed in options.seeds:
            outcome = run_trial(seed=seed, runs=RUNS, faults=FAULTS, without=name)
            if not outcome.violations:
                verdict = "MISSED"
            elif (first := outcome.violations[0]).kind in DEFENCES[name].prevents:
                caught, verdict = caught + 1, f"caught after {outcome.caught_after} faults. {first}"
            else:
                verdict = f"SPOILT by a violation that this defence does not prevent. {first}"
            print(f"Without {name}, seed {seed} ({outcome.seconds:.0f} s): {verdict}", flush=True)
    trials = len(options.without) * len(options.seeds)
    print(f"Caught: {caught} of {trials}")
    return 0 if caught == trials else 1


if __name__ == "__main__":
    sys.exit(main())
