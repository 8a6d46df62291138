"""How the benchmarks take and print their figures."""


def report(what, figure, target=None, met=None):
    verdict = f"target {target}: {'met' if met else 'MISSED'}" if target else ""
    print(f"  {what:<58}{figure:>16}   {verdict}".rstrip(), flush=True)


def percentile(values, share):
    return sorted(values)[min(int(len(values) * share), len(values) - 1)]


def cpu_seconds(*processes):
    return sum(sum(process.cpu_times()[:2]) for process in processes)
