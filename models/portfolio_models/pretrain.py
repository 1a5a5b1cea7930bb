"""Pre-trains the air handler fault classifier on simulated days: `python -m portfolio_models.pretrain`."""

import argparse
from pathlib import Path

import torch

from portfolio_models.classifier.evaluation import format_report
from portfolio_models.classifier.network import PRETRAINED_WEIGHTS_PATH
from portfolio_models.classifier.pretraining import calibrate_temperature, simulate_examples, train_network

DAY_COUNT, EPOCH_COUNT = 400_000, 7
HELD_OUT_DAY_COUNT = 20_000  # for calibration, and as many again for the report


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=PRETRAINED_WEIGHTS_PATH, help="default: the shipped file")
    parser.add_argument("--days", type=int, default=DAY_COUNT)
    parser.add_argument("--epochs", type=int, default=EPOCH_COUNT)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    torch.set_num_threads(1)  # the order of floating-point sums depends on the thread count
    training_seed, calibration_seed, test_seed = range(3 * options.seed, 3 * options.seed + 3)
    held_out_count = min(HELD_OUT_DAY_COUNT, options.days)
    network = train_network(simulate_examples(options.days, training_seed), options.epochs, options.seed)
    calibrate_temperature(network, simulate_examples(held_out_count, calibration_seed))
    options.out.write_bytes(network.to_bytes())
    print(format_report(network, simulate_examples(held_out_count, test_seed)))


if __name__ == "__main__":
    main()
