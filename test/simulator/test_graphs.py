"""Graphs, built by hand or captured. The tests that take `gpu` check our reading on hardware."""

import ctypes
import threading
from ctypes import byref, c_uint, c_uint64

import numpy as np
import pytest
from cuda_driver import DriverError, kernel

GLOBAL, THREAD_LOCAL, RELAXED = range(3)
RACE = "no event orders the two"
# Adds `b` to each of the 32 words at `a`.
ADD = kernel(
    "mul.wide.u32 %d0, %t, 4; add.u64 %a, %a, %d0; cvt.u32.u64 %r1, %b;"
    "ld.global.u32 %r0, [%a]; add.u32 %r0, %r0, %r1; st.global.u32 [%a], %r0;"
)


class Launch(ctypes.Structure):
    """CUDA_KERNEL_NODE_PARAMS_v2."""

    _fields_ = (("function", c_uint64), ("sizes", c_uint * 7), ("rest", c_uint64 * 4))


def launch_of(function, *arguments):
    values = np.array(arguments, np.uint64)
    pointers = values.ctypes.data + 8 * np.arange(len(values), dtype=np.uint64)
    launch = Launch(function, (1, 1, 1, 32, 1, 1, 0), (pointers.ctypes.data,))
    launch.kept = values, pointers
    return byref(launch)


def copy_of(to, source):
    """A CUDA_MEMCPY3D of 128 bytes."""
    ends = [[0, 0, 0, 0, 2, 0, address, 0, 0, 0, 0] for address in (source, to)]
    return np.array([*ends[0], *ends[1], 128, 1, 1], np.uint64)


class Graph:
    def __init__(self, driver, handle=None):
        self.driver, self.handle = driver, handle or driver.get("cuGraphCreate", 0)

    def add(self, kind, after, *arguments):
        nodes = np.array(after, np.uint64) if after else 0
        return self.driver.get(f"cuGraphAdd{kind}", self.handle, nodes, len(after), *arguments)

    def instantiate(self):
        return self.driver.get("cuGraphInstantiateWithFlags", self.handle, 0)


def end_capture(driver, stream):
    graph = c_uint64()
    driver.cuStreamEndCapture(stream, byref(graph))
    return Graph(driver, graph.value)


def is_capturing(driver, stream):
    state = c_uint()
    driver.cuStreamIsCapturing(stream, byref(state))
    return state.value == 1


def zeros(driver):
    return driver.upload(np.zeros(32, np.uint32))


def read(driver, address):
    driver.cuCtxSynchronize()
    return set(driver.download(address, 32, np.uint32).tolist())


def refused(status):
    return pytest.raises(DriverError, match=f"^error {status}:")


def test_updates_affect_only_later_launches(gpu):
    add, stream, graph = gpu.function(gpu.load(ADD)), gpu.stream(), Graph(gpu)
    total, early, late, context = zeros(gpu), zeros(gpu), zeros(gpu), gpu.contexts[0]
    adding = graph.add("KernelNode_v2", [], launch_of(add, total, 1))
    copying = graph.add("MemcpyNode", [adding], copy_of(early, total), context)
    executable = graph.instantiate()
    assert read(gpu, total) == {0}

    gpu.cuGraphLaunch(executable, stream)
    gpu.cuGraphExecKernelNodeSetParams_v2(executable, adding, launch_of(add, total, 10))
    gpu.cuGraphExecMemcpyNodeSetParams(executable, copying, copy_of(late, total), context)
    # Launches of one graph are ordered, whatever their streams.
    gpu.cuGraphLaunch(executable, gpu.stream())
    assert (read(gpu, early), read(gpu, late)) == ({1}, {11})


def test_the_host_can_wait_for_a_node_that_wrote_pinned_memory(gpu):
    add, stream, graph = gpu.function(gpu.load(ADD)), gpu.stream(), Graph(gpu)
    pinned, event = gpu.get("cuMemHostAlloc", 128, 3), gpu.get("cuEventCreate", 2)
    ctypes.memset(pinned, 0, 128)
    busy, last = zeros(gpu), []
    # On hardware, a wait that did not cover these would come back too soon.
    for address in [busy] * 200 + [pinned]:
        last = [graph.add("KernelNode_v2", last, launch_of(add, address, 1))]
    graph.add("EventRecordNode", last, event)
    executable = graph.instantiate()
    for launches in (1, 2, 3):
        gpu.cuGraphLaunch(executable, stream)
        gpu.cuEventSynchronize(event)
        assert c_uint.from_address(pinned).value == launches


def test_a_capture_with_a_fork_becomes_a_child(gpu):
    add, origin, side = gpu.function(gpu.load(ADD)), gpu.stream(), gpu.stream()
    total = zeros(gpu)
    gpu.cuStreamBeginCapture_v2(origin, THREAD_LOCAL)
    gpu.cuMemsetD32Async(total, 5, 32, origin)
    gpu.cuStreamWaitEvent(side, gpu.record(origin), 0)
    assert is_capturing(gpu, side)
    gpu.launch(add, total, 2, stream=side)
    gpu.cuStreamWaitEvent(origin, gpu.record(side), 0)
    captured, graph = end_capture(gpu, origin), Graph(gpu)
    assert not is_capturing(gpu, side)
    assert read(gpu, total) == {0}

    child = graph.add("ChildGraphNode", [], captured.handle)
    gpu.cuGraphDestroy(captured.handle)
    graph.add("KernelNode_v2", [child], launch_of(add, total, 10))
    gpu.cuGraphLaunch(graph.instantiate(), origin)
    assert read(gpu, total) == {17}


def in_another_thread(driver, action):
    """Returns the status of `action`."""
    statuses = [0]

    def run():
        driver.use(0)
        try:
            action()
        except DriverError as error:
            statuses.append(error.status)

    thread = threading.Thread(target=run)
    thread.start()
    thread.join()
    return statuses[-1]


@pytest.mark.parametrize(
    ("mistake", "status"),
    [
        (lambda gpu, stream, _: gpu.cuStreamSynchronize(stream), 900),
        (lambda gpu, stream, _: gpu.cuStreamQuery(stream), 900),
        (lambda gpu, *_: gpu.cuCtxSynchronize(), 900),
        (lambda gpu, *_: gpu.alloc(32), 900),
        (lambda gpu, stream, earlier: gpu.cuStreamWaitEvent(stream, earlier, 0), 905),
        (lambda gpu, stream, _: gpu.cuEventSynchronize(gpu.record(stream)), 907),
    ],
)
def test_a_forbidden_call_spoils_a_capture(gpu, mistake, status):
    stream, buffer = gpu.stream(), zeros(gpu)
    earlier = gpu.record(gpu.stream())
    gpu.cuStreamBeginCapture_v2(stream, THREAD_LOCAL)
    try:
        with refused(status):
            mistake(gpu, stream, earlier)
        with refused(901):
            gpu.cuMemsetD8Async(buffer, 0, 8, stream)
    finally:
        with refused(901):
            end_capture(gpu, stream)
    gpu.cuMemsetD32Async(buffer, 3, 32, stream)
    assert read(gpu, buffer) == {3}


def test_an_unjoined_stream(gpu):
    origin, side, buffer = gpu.stream(), gpu.stream(), zeros(gpu)
    gpu.cuStreamBeginCapture_v2(origin, RELAXED)
    gpu.cuStreamWaitEvent(side, gpu.record(origin), 0)
    gpu.cuMemsetD8Async(buffer, 0, 8, side)
    with refused(904):
        end_capture(gpu, origin)


@pytest.mark.parametrize(
    ("mode", "here", "there"), [(GLOBAL, 900, 900), (THREAD_LOCAL, 900, 0), (RELAXED, 0, 0)]
)
def test_the_mode_says_who_may_allocate(sim, mode, here, there):
    sim.cuStreamBeginCapture_v2(sim.stream(), mode)
    assert in_another_thread(sim, lambda: sim.alloc(8)) == there
    assert sim.library.cuMemAlloc_v2(byref(c_uint64()), c_uint64(8)) == here
    assert in_another_thread(sim, sim.cuCtxSynchronize) == 900


def test_a_thread_may_relax_its_own_mode(gpu):
    stream, mode = gpu.stream(), c_uint(RELAXED)
    gpu.cuStreamBeginCapture_v2(stream, GLOBAL)
    gpu.cuThreadExchangeStreamCaptureMode(byref(mode))
    buffer = gpu.alloc(8)
    assert mode.value == GLOBAL
    gpu.cuThreadExchangeStreamCaptureMode(byref(mode))
    gpu.cuMemsetD8Async(buffer, 0, 8, stream)
    count = c_uint64()
    gpu.cuGraphGetNodes(end_capture(gpu, stream).handle, 0, byref(count))
    assert count.value == 1


def test_where_a_capture_begins_and_ends(sim):
    origin, side, other = sim.stream(), sim.stream(), sim.stream()
    with refused(900):
        sim.cuStreamBeginCapture_v2(0, RELAXED)
    with refused(401):
        end_capture(sim, origin)
    sim.cuStreamBeginCapture_v2(origin, THREAD_LOCAL)
    with refused(401):
        sim.cuStreamBeginCapture_v2(origin, THREAD_LOCAL)
    event = sim.record(origin)
    sim.cuStreamWaitEvent(side, event, 0)
    sim.cuStreamBeginCapture_v2(other, RELAXED)
    with refused(902):
        sim.cuStreamWaitEvent(other, event, 0)
    with refused(903):
        end_capture(sim, side)
    assert in_another_thread(sim, lambda: end_capture(sim, origin)) == 908
    with refused(901):
        end_capture(sim, origin)
    with pytest.raises(DriverError, match="a capture that has ended"):
        sim.cuStreamWaitEvent(side, event, 0)


def test_the_default_stream_beside_a_blocking_capture(sim):
    buffer = zeros(sim)
    sim.cuStreamBeginCapture_v2(sim.stream(flags=0), RELAXED)
    with refused(906):
        sim.cuMemsetD8_v2(buffer, 0, 8)


def test_what_cannot_be_captured(sim):
    stream, here, executable = sim.stream(), zeros(sim), Graph(sim).instantiate()
    communicator = np.zeros(1, np.uint64)
    sim.ncclCommInitAll(communicator, 1, 0)
    sim.use(1)
    there = zeros(sim)
    sim.use(0)
    sim.cuStreamBeginCapture_v2(stream, RELAXED)
    with refused(900):
        sim.cuMemcpyPeerAsync(there, sim.contexts[1], here, sim.contexts[0], 8, stream)
    with refused(900):
        sim.cuGraphLaunch(executable, stream)
    with pytest.raises(DriverError, match="a graph that holds a collective can deadlock"):
        sim.ncclAllReduce(here, here, 1, 7, 0, int(communicator[0]), stream)


def test_nodes_race_unless_a_path_orders_them(sim):
    add, graph, total, other = sim.function(sim.load(ADD)), Graph(sim), zeros(sim), zeros(sim)
    root = graph.add("KernelNode_v2", [], launch_of(add, total, 1))
    graph.add("KernelNode_v2", [root], launch_of(add, total, 1))
    aside = graph.add("KernelNode_v2", [root], launch_of(add, other, 1))
    sim.cuGraphLaunch(graph.instantiate(), 0)
    assert sim.counters()["k"].launches == 3
    graph.add("KernelNode_v2", [aside], launch_of(add, total, 1))
    with pytest.raises(DriverError, match=f"kernel 'k' on a graph's branch .*{RACE}"):
        sim.cuGraphLaunch(graph.instantiate(), 0)


def test_a_graph_races_with_other_streams(sim):
    add, graph, total, stream = sim.function(sim.load(ADD)), Graph(sim), zeros(sim), sim.stream()
    graph.add("KernelNode_v2", [], launch_of(add, total, 1))
    sim.launch(add, total, 1, stream=stream)
    sim.cuGraphLaunch(graph.instantiate(), stream)
    with pytest.raises(DriverError, match=RACE):
        sim.launch(add, total, 1, stream=sim.stream())


def test_mistakes_in_building_and_updating(sim):
    sim.use(1)
    far_add, far = sim.function(sim.load(ADD)), zeros(sim)
    sim.use(0)
    add, graph, x, y = sim.function(sim.load(ADD)), Graph(sim), zeros(sim), zeros(sim)
    context = sim.contexts[0]
    adding = graph.add("KernelNode_v2", [], launch_of(add, x, 1))
    copying = graph.add("MemcpyNode", [adding], copy_of(y, x), context)
    executable = graph.instantiate()
    later = graph.add("KernelNode_v2", [copying], launch_of(add, x, 1))

    def update(node, function):
        sim.cuGraphExecKernelNodeSetParams_v2(executable, node, launch_of(function, x, 1))

    for message, mistake in [
        ("listed twice", lambda: graph.add("MemcpyNode", [adding] * 2, copy_of(y, x), context)),
        ("not a node", lambda: Graph(sim).add("MemcpyNode", [adding], copy_of(y, x), context)),
        ("needs peer access", lambda: graph.add("MemcpyNode", [], copy_of(far, x), context)),
        ("out of bounds", lambda: graph.add("MemcpyNode", [], copy_of(y + 4, x), context)),
        ("not a node", lambda: update(later, add)),
        ("cannot change", lambda: update(copying, add)),
        ("cannot change", lambda: update(adding, far_add)),
    ]:
        with pytest.raises(DriverError, match=message):
            mistake()
    sim.cuCtxEnablePeerAccess(sim.contexts[1], 0)
    with pytest.raises(DriverError, match="cannot change"):
        sim.cuGraphExecMemcpyNodeSetParams(executable, copying, copy_of(far, x), context)
    sim.cuGraphDestroy(graph.handle)
    with pytest.raises(DriverError, match="destroyed with the graph"):
        update(adding, add)


@pytest.mark.parametrize("gone", ["has been freed", "not a live function"])
def test_a_graph_keeps_nothing_alive(sim, gone):
    module, graph, x = sim.load(ADD), Graph(sim), zeros(sim)
    graph.add("KernelNode_v2", [], launch_of(sim.function(module), x, 1))
    executable = graph.instantiate()
    sim.cuMemFree_v2(x) if "freed" in gone else sim.cuModuleUnload(module)
    with pytest.raises(DriverError, match=gone):
        sim.cuGraphLaunch(executable, 0)


def test_leaks_and_injected_failures(configure):
    sim = configure(fail_at=9)
    sim.start()
    stream, graph = sim.stream(), Graph(sim)
    executable = graph.instantiate()
    sim.cuStreamBeginCapture_v2(stream, RELAXED)
    sim.cuGraphDestroy(graph.handle)
    assert sim.library.partitaSimLiveGraphs() == 2
    with refused(999):
        end_capture(sim, stream)
    sim.cuGraphExecDestroy(executable)
    assert sim.library.partitaSimLiveGraphs() == 0
