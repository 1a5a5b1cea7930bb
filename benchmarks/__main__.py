"""Runs every benchmark, or those named: `python -m benchmarks accuracy.ahu.mechanical`."""

import subprocess
import sys

ALL = (
    "accuracy.field.fleet",
    "accuracy.field.step_invariance",
    "accuracy.field.peer_comparison",
    "accuracy.vav",
    "accuracy.sensors.lasting_offsets",
    "accuracy.sensors.existing_offsets",
    "accuracy.sensors.outdoor_bias",
    "accuracy.sensors.injected_bias",
    "accuracy.sensors.seasonal",
    "accuracy.sensors.ablation",
    "papers.sensor_experiment",
    "accuracy.ahu.mechanical",
    "accuracy.ahu.finetuning",
    "papers.classifier_experiment",
    "accuracy.ahu.control",
    "accuracy.ahu.impact",
    "accuracy.ahu.guideline36",
    "performance.ingest",
    "performance.pipeline",
    "performance.training",
    "performance.gpu",
    "performance.interfaces",
    "performance.pages",
)


def main(names: list[str]) -> int:
    if unknown := set(names) - set(ALL):
        raise SystemExit(f"no benchmark is called {', '.join(sorted(unknown))}; choose from {', '.join(ALL)}")
    failed = 0
    for name in names or ALL:
        print(f"\n== {name}", flush=True)
        # A process each, so that no benchmark is timed with another's threads or caches.
        failed |= subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=False).returncode != 0
    return failed


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
