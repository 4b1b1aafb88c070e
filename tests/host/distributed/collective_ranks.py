"""What the ranks run in test_collectives.py. Each check's expected value is worked out locally."""

import functools
import gc
import os
import traceback
from datetime import timedelta

import pytest
import torch
import torch._dynamo  # here, so that the ranks do not each import it later
import torch.distributed as dist
from torch.distributed import ReduceOp
from torch.distributed import _functional_collectives as functional
from torch.distributed.algorithms.ddp_comm_hooks import powerSGD_hook
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard
from torch.testing import assert_close

import treadle_host
from tests.support.waiting import eventually
from treadle_host.distributed import job_of

INTEGERS = [torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
ARITHMETIC = {
    ReduceOp.SUM: torch.add,
    ReduceOp.PRODUCT: torch.mul,
    ReduceOp.MIN: torch.minimum,
    ReduceOp.MAX: torch.maximum,
}
BITWISE = {
    ReduceOp.BAND: torch.bitwise_and,
    ReduceOp.BOR: torch.bitwise_or,
    ReduceOp.BXOR: torch.bitwise_xor,
}
exactly = functools.partial(assert_close, rtol=0, atol=0)


def run_checks(names):
    """Return each check's traceback, or None."""
    dist.init_process_group("treadle", timeout=timedelta(seconds=30))
    failures = dict.fromkeys(names)
    for name in names:
        try:
            globals()[name](dist.get_rank(), dist.get_world_size())
        except (Exception, pytest.fail.Exception):
            failures[name] = traceback.format_exc()
    dist.destroy_process_group()
    return failures


def die_in_backward():
    """Rank 3 dies under DDP. The others go on in a subgroup, where rank 2 dies under FSDP2."""

    def error_of(model, victim):
        model(torch.ones(4)).sum().backward()
        loss = model(torch.ones(4)).sum()
        if dist.get_rank() == victim:
            loss.register_hook(lambda _: os._exit(0))
        with pytest.raises(RuntimeError) as caught:
            loss.backward()
        return f"{caught.typename}: {caught.value}"

    dist.init_process_group("treadle")
    survivors = dist.new_group([0, 1, 2])
    under_ddp = error_of(torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4)), 3)
    mesh = DeviceMesh.from_group(survivors, "cpu")
    under_fsdp = error_of(fully_shard(torch.nn.Linear(4, 4), mesh=mesh), 2)
    dist.destroy_process_group()
    return under_ddp, under_fsdp


def skip_backward(odd_call):
    """Rank 0 waits in another call while the others are in DDP's backward pass."""
    dist.init_process_group("treadle")
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4))
    calls = {"recv": lambda: dist.recv(torch.ones(1), 1), "new_group": dist.new_group}
    with pytest.raises(RuntimeError) as caught:
        model(torch.ones(4)).sum().backward() if dist.get_rank() else calls[odd_call]()
    dist.destroy_process_group()
    return f"{caught.typename}: {caught.value}"


def tensor_of(rank, dtype=torch.float32, shape=(4, 6)):
    """Small whole numbers, whose sums and products every float holds exactly. Integers overflow."""
    generator = torch.Generator().manual_seed(rank)
    limit = 3 if dtype not in INTEGERS[1:] else torch.iinfo(dtype).max
    return torch.randint(-limit, limit, shape, generator=generator).to(dtype)


def every_type_and_reduction(rank, size):
    for dtype in INTEGERS + FLOATS:
        for op, function in (ARITHMETIC | (BITWISE if dtype in INTEGERS else {})).items():
            expected = functools.reduce(function, [tensor_of(r, dtype) for r in range(size)])
            everywhere, at_root, own = (tensor_of(rank, dtype) for _ in range(3))
            dist.all_reduce(everywhere, op)
            dist.reduce(at_root, 1, op)
            dist.reduce_scatter(own[0], list(tensor_of(rank, dtype)), op)
            exactly(everywhere, expected)
            exactly(at_root, expected if rank == 1 else tensor_of(rank, dtype))
            exactly(own[0], expected[rank])


def means_scaled_sums_and_complex_sums(rank, size):
    total = sum(map(tensor_of, range(size)))
    for op, factor in ((ReduceOp.AVG, 1 / size), (ReduceOp.PREMUL_SUM(0.5), 0.5)):
        dist.all_reduce(tensor := tensor_of(rank), op)
        exactly(tensor, total * factor)
    dist.all_reduce(tensor := tensor_of(rank) * (1 + 2j))
    exactly(tensor, total * (1 + 2j))


def types_that_numpy_lacks_are_moved(rank, size):
    for dtype in (torch.bfloat16, torch.float8_e4m3fn):
        dist.broadcast(tensor := tensor_of(rank).to(dtype), 2)
        exactly(tensor.float(), tensor_of(2))


def strided_empty_and_scalar_tensors(rank, size):
    tensor, expected = tensor_of(rank), tensor_of(rank)
    dist.all_reduce(tensor.T[::2])
    expected[:, ::2] = sum(map(tensor_of, range(size)))[:, ::2]
    exactly(tensor, expected)
    dist.all_gather(list(tensor[:, 1]), torch.tensor(float(rank)))
    assert tensor[:, 1].tolist() == list(range(size))
    dist.all_reduce(torch.empty(0, 3))
    dist.broadcast(torch.empty(0), 0)


def parameters_and_inference_tensors(rank, size):
    parameter = torch.nn.Parameter(tensor_of(rank))
    square = parameter.square().sum()
    dist.broadcast(parameter, 3)
    square.backward()  # it would refuse a parameter that autograd saw change
    exactly(parameter.grad, 2 * tensor_of(3))
    with torch.inference_mode():
        dist.broadcast(tensor := tensor_of(rank), 3)
    exactly(tensor, tensor_of(3))


def sparse_tensors(rank, size):
    def sparse_of(rank):
        rows = [[7, 7, 10**9 - rank][:rank]]  # rank 0 has none
        values = tensor_of(rank, shape=(len(rows[0]), 2))
        return torch.sparse_coo_tensor(rows, values, (2 * 10**9, 2), check_invariants=True)

    dist.all_reduce(tensor := sparse_of(rank))
    exactly(tensor, functools.reduce(torch.add, map(sparse_of, range(size))).coalesce())


def uneven_parts(rank, size):
    def rows(source, destination):
        return torch.full(((source + 2 * destination) % 3, 2), 10 * source + destination)

    sent, expected = [rows(rank, r) for r in range(size)], [rows(r, rank) for r in range(size)]
    output = torch.zeros_like(torch.cat(expected))
    dist.all_to_all_single(output, torch.cat(sent), [*map(len, expected)], [*map(len, sent)])
    exactly(output, torch.cat(expected))
    outputs = [torch.empty(r) for r in range(size)]
    dist.all_gather(outputs, torch.full([rank], float(rank)))
    assert torch.cat(outputs).tolist() == [1, 2, 2, 3, 3, 3]
    dist.reduce_scatter(outputs[rank], [torch.ones(r) for r in range(size)])
    assert outputs[rank].tolist() == [size] * rank


def objects(rank, size):
    dist.all_gather_object(gathered := [None] * size, {"rank": "x" * rank})
    assert gathered == [{"rank": "x" * r} for r in range(size)]
    dist.scatter_object_list(own := [None], gathered[::-1], src=1)
    assert own == [gathered[-1 - rank]]


def coalesced_and_functional_forms(rank, size):
    floats, integers, gathered = torch.ones(3), torch.ones(2, dtype=torch.int64), torch.empty(size)
    with dist._coalescing_manager():
        dist.all_reduce(floats)
        dist.all_reduce(integers)
    with dist._coalescing_manager(device=torch.device("cpu"), async_ops=True) as manager:
        dist.all_gather_single(gathered, torch.tensor([float(rank)]))
    manager.wait()
    assert (floats.tolist(), integers.tolist()) == ([size] * 3, [size] * 2)
    assert gathered.tolist() == list(range(size))
    own = functional.reduce_scatter_tensor(gathered, "sum", 0, dist.group.WORLD)
    assert own.tolist() == [size * rank]


def work_is_asynchronous(rank, size):
    """Rank 0 starts its all-reduce only when rank 1, having started its own, tells it to."""
    tensor = torch.ones(5)
    if rank == 0:
        dist.recv(torch.empty(1), 1)
    work = dist.all_reduce(tensor, async_op=True)
    future = work.get_future().then(lambda done: done.value()[0].sum().item())
    if rank == 1:
        assert not work.is_completed()
        with pytest.raises(treadle_host.CollectiveTimeoutError):
            work.wait(timedelta(milliseconds=1))
        dist.send(torch.empty(1), 0)
    assert (future.wait(), work.is_completed()) == (5 * size, True)


def a_call_may_read_the_output_of_an_earlier_one_that_is_still_running(rank, size):
    whole, part, gathered = torch.ones(size * 5000), torch.zeros(5000), torch.zeros(size * 5000)
    dist.all_reduce(whole, async_op=True)
    dist.reduce_scatter_tensor(part, whole, async_op=True)
    dist.all_reduce(part[::2], async_op=True)
    dist.all_gather_into_tensor(gathered, part)
    exactly(gathered, torch.tensor([size**3.0, size**2.0]).repeat(size * 2500))


def a_receives_timeout_runs_only_while_the_program_waits(rank, size):
    group, tensor = dist.new_group([0, 1]), torch.full((1,), float(rank))
    if rank == 0:
        group.set_timeout(timedelta(seconds=0.2))
        early = dist.irecv(tensor, 1, group)
        for tag in (1, 2):  # each outlasts the timeout
            with pytest.raises(treadle_host.CollectiveTimeoutError):
                dist.recv(torch.zeros(1), 1, group, tag)
    dist.barrier()
    if rank == 1:
        dist.send(tensor, 0, group)
    if rank == 0:
        eventually(early.is_completed)
        early.wait()
        exactly(tensor, torch.ones(1))


def a_sparse_tensor_against_a_dense_one_leaves_the_group_in_step(rank, size):
    with pytest.raises(treadle_host.MismatchError):
        dist.all_reduce(torch.ones(4).to_sparse() if rank else torch.ones(4))
    dist.all_reduce(total := torch.ones(1))
    assert total.item() == size


def a_mismatch_in_a_coalesced_call_leaves_the_group_in_step(rank, size):
    tensors = [torch.ones(3, dtype=torch.int32), torch.full((1,), 100.0)]
    with pytest.raises(treadle_host.MismatchError):
        dist.group.WORLD.allreduce_coalesced(tensors if rank else [torch.ones(2)]).wait()
    dist.all_reduce(total := torch.ones(1))
    assert total.item() == size


def a_futures_callback_may_wait_for_another_collective(rank, size):
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(32, 32, bias=False))
    state = powerSGD_hook.PowerSGDState(None, start_powerSGD_iter=2)
    model.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
    for _ in range(3):
        model.zero_grad()
        model(torch.full([32], float(rank))).sum().backward()
    assert_close(model.module.weight.grad, torch.full((32, 32), (size - 1) / 2))


def memory_is_freed_without_the_garbage_collector(rank, size):
    """Work holds its result and its tensors, which may be gigabytes."""
    gc.collect()
    gc.freeze()  # which hides the older objects
    gc.disable()
    try:
        dist.all_reduce(torch.ones(3), async_op=True).get_future().wait()
        dist.broadcast(torch.ones(3), 0)
        eventually(lambda: treadle_host.Work not in map(type, gc.get_objects()), 10)
    finally:
        gc.enable()


def a_group_finishes_forgotten_work_but_not_work_that_was_given_up(rank, size):
    group, tensor = dist.new_group(), torch.full([50_000], float(rank))
    dist.broadcast(tensor, 0, group, async_op=True)
    dist.destroy_process_group(group)
    assert not tensor.any()

    group = dist.new_group()
    if rank == 0:
        with pytest.raises(treadle_host.CollectiveTimeoutError):
            dist.barrier(group, async_op=True).wait(timedelta(milliseconds=1))
        dist.destroy_process_group(group)
    dist.barrier()


def overlapping_subgroups(rank, size):
    members = ([0, 1], [3, 1, 2], [2], [0, 1])
    groups = [dist.new_group(ranks, sort_ranks=False) for ranks in members]
    mine = [(ranks, group) for ranks, group in zip(members, groups, strict=True) if rank in ranks]
    outputs = [torch.empty(len(ranks), dtype=torch.int64) for ranks, _ in mine]
    works = [
        dist.all_gather_single(output, torch.tensor([rank]), group, async_op=True)
        for output, (_, group) in zip(outputs, mine, strict=True)
    ]
    for work, output, (ranks, group) in zip(works, outputs, mine, strict=True):
        work.wait()
        assert (output.tolist(), job_of(group).rank) == (ranks, ranks.index(rank))
    dist.barrier()
    for group in groups:
        dist.destroy_process_group(group)


def the_report_names_each_path(rank, size):
    group = dist.new_group(pg_options={"name": "reported"})
    tensor = torch.ones(100_000)
    dist.all_reduce(tensor, group=group)
    dist.broadcast(tensor, 0, group)
    dist.all_to_all_single(torch.empty_like(tensor), tensor, group=group)
    paths = {each.collective: each.path for each in group.report()}
    assert paths == {"all_reduce": "aggregation", "broadcast": "multicast", "all_to_all": "unicast"}
    assert job_of(group).name == "reported"
    dist.destroy_process_group(group)


def a_mismatch_raises_on_every_rank_and_the_group_goes_on(rank, size):
    odd, tensor = rank == 2, torch.ones(8)
    for call in (
        lambda: dist.all_reduce(tensor[odd:]),
        lambda: dist.all_reduce(tensor.double() if odd else tensor),
        lambda: dist.all_reduce(tensor, ReduceOp.MAX if odd else ReduceOp.SUM),
        lambda: dist.broadcast(tensor, int(odd)),
        lambda: dist.barrier() if odd else dist.all_gather_single(tensor, torch.ones(2)),
        lambda: dist.all_to_all_single(torch.ones(8), tensor, [1, 3, 2, 2] if odd else None),
        lambda: dist.all_reduce(torch.ones(3 + odd).to_sparse()),
        lambda: dist.all_gather([torch.ones(n + odd) for n in range(size)], torch.ones(rank)),
        lambda: dist.all_gather([torch.ones(2) for _ in range(size)], torch.ones(2 + odd)),
    ):
        with pytest.raises(treadle_host.MismatchError) as caught:
            call()
        assert isinstance(caught.value, dist.DistBackendError)
    dist.all_reduce(tensor)
    assert tensor.tolist() == [size] * 8


def bad_arguments_are_refused_by_name(rank, size):
    tensor = torch.ones(6)
    for complaint, call in {
        "6 rows cannot be split equally": lambda: dist.all_to_all_single(tensor, tensor),
        "not 4 ranks' parts": lambda: dist.all_gather_single(tensor, tensor),
        "1 tensors for 4 ranks": lambda: dist.all_gather([tensor], tensor),
        "sparse_coo": lambda: dist.broadcast(tensor.to_sparse(), rank),
        "only be summed": lambda: dist.all_reduce(tensor.to_sparse(), ReduceOp.MAX),
        "float32": lambda: dist.all_reduce(tensor, ReduceOp.BXOR),
        "not reduced": lambda: dist.all_reduce(tensor.to(torch.float8_e5m2)),
        "pg_options is a dict": lambda: dist.new_group(pg_options=3),
    }.items():
        with pytest.raises(treadle_host.TreadleError, match=complaint):
            call()
