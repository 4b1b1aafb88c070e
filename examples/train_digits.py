"""Trains a small network on scikit-learn's handwritten digits, and averages its gradients in the
switches. Run it on each host, under torchrun or with its variables: docs/aggregation.md shows how.
"""

import argparse
import json
import sys

import torch
import torch.distributed as dist
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import treadle_host.ddp

BATCH = 128  # over all the ranks


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Train on digits with in-network all-reduce.")
    parser.add_argument(
        "methods",
        nargs="*",
        default=["treadle"],
        metavar="METHOD",
        help="train once with each: treadle, pack16, prune or gloo (default: treadle)",
    )
    parser.add_argument(
        "--prune", type=float, default=0.2, help="the share that `prune` holds back"
    )
    parser.add_argument("--epochs", type=int, default=15)
    parser.add_argument("--seeds", type=int, default=1, help="repeat with this many seeds")
    parser.add_argument("--amp", action="store_true", help="use float16, with loss scaling")
    parser.add_argument("--json", action="store_true", help="print one object for each run")
    arguments = parser.parse_args()
    if unknown := set(arguments.methods) - {"treadle", "pack16", "prune", "gloo"}:
        parser.error(f"no method is named {unknown.pop()!r}")
    return arguments


def load_data() -> list[torch.Tensor]:
    """Return the training images, the test images, and the labels of each."""
    images, labels = load_digits(return_X_y=True)
    parts = train_test_split(
        (images / 16).astype("float32"), labels, test_size=0.25, stratify=labels, random_state=0
    )
    return [torch.from_numpy(part) for part in parts]


def train(method: str, seed: int, arguments: argparse.Namespace) -> dict[str, object]:
    images, test_images, labels, test_labels = load_data()
    rank, world_size = dist.get_rank(), dist.get_world_size()
    torch.manual_seed(seed)
    network = nn.Sequential(
        nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 128), nn.ReLU(), nn.Linear(128, 10)
    )
    model = DistributedDataParallel(network, bucket_cap_mb=0.1)
    hook = None
    if method != "gloo":
        prune = arguments.prune if method == "prune" else 0
        hook = treadle_host.ddp.register(model, pack16=method == "pack16", prune=prune)

    optimiser = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, arguments.epochs)
    scaler = torch.amp.GradScaler("cpu", enabled=arguments.amp)
    losses = []
    for epoch in range(arguments.epochs):
        order = torch.randperm(len(images))[: len(images) // BATCH * BATCH]
        for batch in order.view(-1, BATCH)[:, rank::world_size]:
            with torch.autocast("cpu", torch.float16, enabled=arguments.amp):
                loss = nn.functional.cross_entropy(model(images[batch]), labels[batch])
            optimiser.zero_grad()
            scaler.scale(loss).backward()
            scaler.step(optimiser)
            scaler.update()
        schedule.step()
        with torch.no_grad():
            losses.append(nn.functional.cross_entropy(network(images), labels).item())
        if rank == 0 and not arguments.json:
            print(f"{method}, seed {seed}, epoch {epoch + 1}: loss {losses[-1]:.4f}")

    accuracy = (network(test_images).argmax(1) == test_labels).float().mean().item()
    run = {"method": method, "seed": seed, "losses": losses, "accuracy": accuracy}
    if hook:
        counters = hook.job.aggregation.counters
        run["bytes"] = counters.sent_bytes + counters.received_bytes
        hook.close()
    return run


def main() -> None:
    arguments = parse_arguments()
    torch.set_num_threads(1)  # the lab's hosts share one machine
    dist.init_process_group("gloo")
    if dist.get_world_size() > BATCH:
        sys.exit(f"a batch of {BATCH} cannot be shared among {dist.get_world_size()} ranks")
    for seed in range(arguments.seeds):
        for method in arguments.methods:
            run = train(method, seed, arguments)
            if dist.get_rank() == 0:
                summary = f"{method}, seed {seed}: test accuracy {run['accuracy']:.1%}"
                print(json.dumps(run) if arguments.json else summary, flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
