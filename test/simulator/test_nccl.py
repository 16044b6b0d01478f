"""The stand-in for NCCL: results, and faults where the real one would refuse or hang."""

import contextlib
import ctypes
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from cuda_driver import DriverError

TYPES = ["i1", "u1", "i4", "u4", "i8", "u8", "f2", "f4", "f8"]
FLOAT, BFLOAT16, SUM, REMOTE_ERROR = 7, 9, 0, 6


class UniqueId(ctypes.Structure):
    _fields_ = (("internal", ctypes.c_char * 128),)


class Ranks:
    """Three devices, each with a communicator and a stream."""

    def __init__(self, sim):
        self.sim = sim
        sim.start(devices=3)
        self.communicators = self.connect()
        self.streams = self.on_each(lambda _: sim.stream())

    def connect(self):
        handles = np.zeros(3, np.uint64)
        self.sim.ncclCommInitAll(handles, 3, 0)
        return handles.tolist()

    def on_each(self, function):
        results = []
        for rank in range(3):
            self.sim.use(rank)
            results.append(function(rank))
        return results

    def upload(self, rows):
        return self.on_each(lambda rank: self.sim.upload(rows[rank]))

    def download(self, buffers, count, dtype):
        self.on_each(lambda _: self.sim.cuCtxSynchronize())
        return self.on_each(lambda rank: self.sim.download(buffers[rank], count, dtype))

    @contextlib.contextmanager
    def group(self):
        self.sim.ncclGroupStart()
        yield
        self.sim.ncclGroupEnd()

    def issue(self, name, rank, *arguments):
        getattr(self.sim, name)(*arguments, self.communicators[rank], self.streams[rank])

    def all_reduce(self, buffers, count, dtype=FLOAT, reduction=SUM, ranks=range(3)):
        with self.group():
            for rank in ranks:
                self.issue("ncclAllReduce", rank, *[buffers[rank]] * 2, count, dtype, reduction)


@pytest.fixture
def ranks(configure):
    return Ranks(configure(devices=3, nccl_wait_ms=1))


@pytest.fixture
def data():
    return np.arange(18, dtype=np.float32).reshape(3, 6)


@pytest.mark.parametrize("dtype", TYPES)
def test_all_reduce(ranks, dtype):
    values = np.random.default_rng(0).integers(-5, 6, (3, 50)).astype(dtype)
    for reduction, function in enumerate([np.add, np.multiply, np.maximum, np.minimum]):
        buffers = ranks.upload(values)
        ranks.all_reduce(buffers, 50, TYPES.index(dtype), reduction)
        expected = function.reduce(values, dtype=dtype)
        np.testing.assert_array_equal(ranks.download(buffers, 50, dtype), [expected] * 3)


def test_bfloat16_average(ranks, data):
    def encode(values):
        return (values.view(np.uint32) >> 16).astype(np.uint16)

    buffers = ranks.upload(encode(data))
    ranks.all_reduce(buffers, 6, BFLOAT16, reduction=4)
    np.testing.assert_array_equal(ranks.download(buffers, 6, "u2"), [encode(data.mean(0))] * 3)


def test_reduce_scatter_then_all_gather_in_place(ranks, data):
    buffers = ranks.upload(data)
    with ranks.group():
        for rank, whole in enumerate(buffers):
            ranks.issue("ncclReduceScatter", rank, whole, whole + 8 * rank, 2, FLOAT, SUM)
    scattered = ranks.download(buffers, (3, 2), "f4")
    np.testing.assert_array_equal(np.ravel([scattered[r][r] for r in range(3)]), data.sum(0))
    with ranks.group():
        for rank, whole in enumerate(buffers):
            ranks.issue("ncclAllGather", rank, whole + 8 * rank, whole, 2, FLOAT)
    np.testing.assert_array_equal(ranks.download(buffers, 6, "f4"), [data.sum(0)] * 3)


def test_a_thread_for_each_rank(configure, data):
    sim, unique = configure(devices=3), UniqueId()
    sim.start(devices=3)
    sim.ncclGetUniqueId(ctypes.byref(unique))

    def work(rank):
        sim.use(rank)
        communicator, buffer = sim.get("ncclCommInitRank", 3, unique, rank), sim.upload(data[rank])
        for _ in range(5):
            sim.ncclAllReduce(buffer, buffer, 6, FLOAT, SUM, communicator, 0)
        sim.ncclCommDestroy(communicator)
        return sim.download(buffer, 6, "f4")

    with ThreadPoolExecutor(3) as pool:
        np.testing.assert_array_equal(list(pool.map(work, range(3))), [data.sum(0) * 81] * 3)
    assert sim.live_resources()[-1] == 0


def test_two_ranks_on_one_gpu(ranks):
    with pytest.raises(
        DriverError, match=r"5: .*duplicate GPU: ranks 0 and 2 are both on device 1"
    ):
        ranks.sim.ncclCommInitAll(np.zeros(3, np.uint64), 3, np.int32([1, 0, 1]))
    assert ranks.sim.live_resources()[-1] == 3


def test_creating_ranks_without_a_group(ranks):
    with pytest.raises(DriverError, match="would hang: not every rank joins"):
        ranks.sim.get("ncclCommInitRank", 2, UniqueId(), 0)


def test_a_rank_is_missing(ranks, data):
    buffers = ranks.upload(data)
    with pytest.raises(DriverError, match="would hang: not every rank takes part"):
        ranks.issue("ncclAllReduce", 0, buffers[0], buffers[0], 6, FLOAT, SUM)
    with pytest.raises(DriverError, match=r"device 2 waits in all-reduce \(sum\) of 6 x f32"):
        ranks.all_reduce(buffers, 6, ranks=[0, 2])
    ranks.sim.ncclCommDestroy(ranks.communicators[1])
    with pytest.raises(DriverError, match="another rank's communicator is gone"):
        ranks.all_reduce(buffers, 6, ranks=[0, 2])


def test_ranks_disagree(ranks, data):
    buffers = ranks.upload(data)
    with pytest.raises(DriverError, match=r"of 6 x f32, but rank 2 .* of 5 x f32"), ranks.group():
        ranks.all_reduce(buffers, 6, ranks=[0, 1])
        ranks.all_reduce(buffers, 5, ranks=[2])


def test_orders_differ_across_communicators(ranks, data):
    buffers, others = ranks.upload(data), ranks.connect()
    with pytest.raises(DriverError, match="in different orders"), ranks.group():
        for rank, buffer in enumerate(buffers):
            for communicator in (ranks.communicators[rank], others[rank])[:: 1 if rank else -1]:
                ranks.sim.ncclAllReduce(buffer, buffer, 6, FLOAT, SUM, communicator, 0)


def test_bad_arguments(ranks, data):
    (first, second, _), sim = ranks.upload(data), ranks.sim
    for arguments, message in [
        (("ncclAllReduce", 0, first, first, 7, FLOAT, SUM), "ends 4 bytes past"),
        (("ncclAllReduce", 0, first, second, 6, FLOAT, SUM), "on device 1, without peer access"),
        (("ncclAllReduce", 0, first, first + 4, 2, FLOAT, SUM), "buffers overlap"),
        (("ncclAllGather", 1, second, second, 2, FLOAT), "buffers overlap"),
        (("ncclAllGather", 0, first, first, 2, 99), "unsupported data type"),
    ]:
        sim.ncclGroupStart()
        with pytest.raises(DriverError, match=f"error 4: .*{message}"):
            ranks.issue(*arguments)
        with pytest.raises(DriverError, match="error 4"):
            sim.ncclGroupEnd()
    with pytest.raises(DriverError, match="the stream is on device 1, but rank 0"):
        sim.ncclAllGather(first, first, 2, FLOAT, ranks.communicators[0], ranks.streams[1])
    with pytest.raises(DriverError, match="no group is open"):
        sim.ncclGroupEnd()


def test_collectives_take_part_in_races(ranks, data):
    buffers, sim = ranks.upload(data), ranks.sim
    ranks.all_reduce(buffers, 6)
    with pytest.raises(DriverError, match="races with the all-reduce"):
        sim.cuMemsetD8Async(buffers[2], 0, 4, sim.stream())


def test_a_collective_races_with_earlier_work(ranks, data):
    buffers, sim = ranks.upload(data), ranks.sim
    sim.cuMemsetD8Async(buffers[2], 0, 4, sim.stream())
    with pytest.raises(DriverError, match="races with a memset"):
        ranks.all_reduce(buffers, 6)


def test_injected_asynchronous_error(configure, data):
    ranks = Ranks(configure(devices=3, nccl_fail_at=2))
    buffers, sim, last = ranks.upload(data), ranks.sim, ranks.communicators[2]

    def get_error():
        error = np.zeros(1, np.int32)
        sim.ncclCommGetAsyncError(last, error)
        return error[0]

    ranks.all_reduce(buffers, 6)
    assert get_error() == 0
    ranks.all_reduce(buffers, 6)
    assert get_error() == REMOTE_ERROR
    follower = sim.stream()
    sim.cuStreamWaitEvent(follower, sim.record(ranks.streams[2]), 0)
    with pytest.raises(DriverError, match="error 600"):
        sim.cuStreamQuery(follower)
    for hang in (sim.cuCtxSynchronize, lambda: sim.ncclCommDestroy(last)):
        with pytest.raises(DriverError, match="would hang"):
            hang()
    for communicator in ranks.communicators:
        sim.ncclCommAbort(communicator)
    assert np.isnan(ranks.download(buffers, 6, "f4")).all()


def test_a_nonblocking_communicator_must_be_polled(configure):
    sim, handle, in_progress = configure(nccl="nonblocking"), np.zeros(1, np.uint64), 7
    sim.start()
    buffer = sim.upload(np.ones(1, np.float32))

    def reduce():
        sim.ncclAllReduce(buffer, buffer, 1, FLOAT, SUM, int(handle[0]), 0)

    for start in (lambda: sim.ncclCommInitAll(handle, 1, 0), reduce):
        with pytest.raises(DriverError, match=f"error {in_progress}:"):
            start()
        with pytest.raises(DriverError, match=r"error 5: .* is in progress"):
            reduce()
        states = np.zeros((3, 1), np.int32)
        for state in states:
            sim.ncclCommGetAsyncError(int(handle[0]), state)
        assert states.ravel().tolist() == [in_progress, in_progress, 0]
