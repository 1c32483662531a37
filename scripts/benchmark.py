"""Times refrl beside its peers, on the same work. Run it on an otherwise idle machine."""

import argparse
import statistics
import sys
from importlib.util import find_spec

from refrl.errors import RefrlError
from refrl.runner.fast_path import configure_torch
from refrl.runner.provenance import hardware
from refrl.scripts import benchmark_envs, benchmark_planner, benchmark_training

WORK = (*benchmark_training.WORK, "envs", "tdmpc2")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=WORK, default=WORK, help="the work to time")
    parser.add_argument("--device", default="cpu", help="cpu (the default), cuda or cuda:N")
    parser.add_argument("--windows", type=int, default=5, help="timed stretches of each work")
    parser.add_argument(
        "--no-compile", action="store_true", help="time refrl's agents only eagerly"
    )
    arguments = parser.parse_args()
    if arguments.windows < 1:
        parser.error("--windows must be at least 1")
    try:
        machine = hardware(configure_torch(arguments.device, "auto"))
        print(f"{machine['gpu'] or machine['cpu']}, {machine['cores']} cores, fp32")
        if training := [name for name in arguments.only if name in benchmark_training.WORK]:
            _print_training(training, arguments.device, arguments.windows, not arguments.no_compile)
        if "envs" in arguments.only:
            _print_envs(arguments.device, arguments.windows)
        if "tdmpc2" in arguments.only:
            _print_planner(arguments.device, arguments.windows, not arguments.no_compile)
    except RefrlError as error:
        sys.exit(f"Error: {error}")


def _print_training(names: list[str], device: str, windows: int, compile: bool) -> None:
    has_peer = find_spec("stable_baselines3") is not None
    if not has_peer:
        print("Timing refrl alone. To compare, run: pip install stable-baselines3")
    print(f"\nTraining on {benchmark_training.ENV}, in steps per second\n")
    _print_header("work", "trainer", "threads", "median", "range", "ratio")
    for name in names:
        timings = [benchmark_training.time_refrl(name, device, windows, compile)]
        if has_peer:
            timings.append(benchmark_training.time_sb3(name, device, windows))
        for timing in timings:
            median = statistics.median(timing.rates)
            _print_row(
                name.upper(),
                timing.trainer,
                str(timing.threads),
                f"{median:,.0f}",
                f"{min(timing.rates):,.0f} to {max(timing.rates):,.0f}",
                f"{median / statistics.median(timings[-1].rates):.2f}×" if has_peer else "",
            )


def _print_envs(device: str, seconds: float) -> None:
    print("\nEnvs alone, with random actions, in steps per second\n")
    _print_header("work", "back end", "median", "ratio")
    first: dict[str, float] = {}
    for row in benchmark_envs.measure(device, seconds):
        rate = row["steps_per_second"]
        ratio = rate / first.setdefault(row["work"], rate)
        _print_row(row["work"], row["contender"], f"{rate:,.0f}", f"{ratio:.1f}×")


def _print_planner(device: str, windows: int, compile: bool) -> None:
    print(f"\nTD-MPC2 with its default settings on {benchmark_planner.ENV}, in ms a call\n")
    _print_header("work", "code", "median", "range")
    for (work, code), seconds in benchmark_planner.measure(device, windows, compile).items():
        spread = f"{min(seconds) * 1e3:,.0f} to {max(seconds) * 1e3:,.0f}"
        _print_row(work, code, f"{statistics.median(seconds) * 1e3:,.0f}", spread)


def _print_header(*cells: str) -> None:
    _print_row(*cells)
    _print_row(*["---"] * len(cells))


def _print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
