"""Trains a character-level language model across sites, on Python's reference manual.

`synchronous` averages every step's gradients over all ranks. `diloco` (Douillard et al., arXiv
2311.08105) averages them only within each site. Now and then it averages what the sites have
learned, and takes that as the gradient of an outer optimiser.

    treadle lab up topologies/two-sites.yaml --detach
    treadle lab run --hosts h1,h3,h5,h7 -- python examples/diloco.py synchronous diloco
"""

import argparse
import json
import time
from pydoc_data.topics import topics

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from treadle_host.distributed import job_of

CONTEXT, BATCH = 12, 64  # characters; examples of each rank
OUTER_RATE = 0.7
OUTER_MOMENTUM = 0.5  # the paper's 0.9 overshoots in so few rounds


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Train across sites, with and without DiLoCo.")
    parser.add_argument("methods", nargs="+", choices=["synchronous", "diloco"])
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--inner-steps", type=int, default=50, help="the steps of one round")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--json", action="store_true", help="print one object for each method")
    return parser.parse_args()


def load_text() -> tuple[torch.Tensor, torch.Tensor]:
    """Return rows of a context and its next character: to train on, and held out."""
    paragraphs = (" ".join(each.split()) for text in topics.values() for each in text.split("\n\n"))
    unique = list(dict.fromkeys(paragraphs))

    def rows(some: list[str]) -> torch.Tensor:
        return torch.tensor(list("\n".join(some).encode("ascii", "replace"))).unfold(
            0, CONTEXT + 1, 1
        )

    return rows([each for n, each in enumerate(unique) if n % 10]), rows(unique[::10])


def make_network(seed: int) -> nn.Module:
    torch.manual_seed(seed)
    layers = nn.Embedding(128, 16), nn.Flatten(), nn.Linear(16 * CONTEXT, 192), nn.GELU()
    return nn.Sequential(*layers, nn.Linear(192, 128))


def loss_of(network: nn.Module, rows: torch.Tensor) -> torch.Tensor:
    return nn.functional.cross_entropy(network(rows[:, :-1]), rows[:, -1])


class OuterOptimiser:
    """Holds the weights that all sites share, from which each round starts."""

    def __init__(self, network: nn.Module) -> None:
        self._network = network
        self._shared = parameters_to_vector(network.parameters()).detach().clone()
        self._optimiser = torch.optim.SGD([self._shared], OUTER_RATE, OUTER_MOMENTUM, nesterov=True)

    @torch.no_grad()
    def step(self) -> None:
        self._shared.grad = self._shared - parameters_to_vector(self._network.parameters())
        dist.all_reduce(self._shared.grad, dist.ReduceOp.AVG)  # a site weighs as its ranks do
        self._optimiser.step()
        vector_to_parameters(self._shared.clone(), self._network.parameters())


def train(method: str, own_site: dist.ProcessGroup, arguments: argparse.Namespace) -> dict:
    job, network, (training, held_out) = job_of(), make_network(arguments.seed), load_text()
    outer = OuterOptimiser(network) if method == "diloco" else None
    model = DistributedDataParallel(network, process_group=own_site if outer else None)
    optimiser = torch.optim.AdamW(network.parameters(), 4e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(
        optimiser, arguments.rounds * arguments.inner_steps
    )
    random = torch.Generator().manual_seed(arguments.seed * job.world_size + job.rank)
    before_bytes, started_s = job.wan_bytes, time.monotonic()
    for _ in range(arguments.rounds):
        for batch in torch.randint(len(training), (arguments.inner_steps, BATCH), generator=random):
            optimiser.zero_grad()
            loss_of(model, training[batch]).backward()
            optimiser.step()
            schedule.step()
        if outer:
            outer.step()
    seconds, sent_bytes = time.monotonic() - started_s, torch.tensor(job.wan_bytes - before_bytes)
    dist.all_reduce(sent_bytes)
    with torch.no_grad():
        loss = loss_of(network, held_out).item()
    return {"method": method, "loss": loss, "wan_bytes": sent_bytes.item(), "seconds": seconds}


def main() -> None:
    arguments = parse_arguments()
    torch.set_num_threads(1)  # the lab's hosts share one machine
    dist.init_process_group("treadle")
    own_site, _ = dist.new_subgroups_by_enumeration(job_of().sites)
    for method in arguments.methods:
        result = train(method, own_site, arguments)
        text = (
            "{method}: held-out loss {loss:.3f}, {wan_bytes:,} bytes between sites, {seconds:.0f} s"
        )
        if dist.get_rank() == 0:
            print(json.dumps(result) if arguments.json else text.format(**result), flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
