"""Memory that clients map themselves, as PyTorch's expandable segments do."""

from ctypes import byref, c_uint64

import numpy as np
import pytest
from cuda_driver import DriverError, kernel

BLOCK = 2 << 20
ON_DEVICE, READ_WRITE = 1, 3
STORE = kernel("st.global.u32 [%a], 7;")


def create(driver, size=BLOCK):
    return driver.get("cuMemCreate", size, np.array([1, 0, ON_DEVICE, 0, 0, 0, 0, 0], np.int32), 0)


def grant(driver, address, size, device):
    driver.cuMemSetAccess(address, size, np.array([ON_DEVICE, device, READ_WRITE], np.int32), 1)


def two_blocks(driver):
    """Mapped side by side on device 0, with room for a third."""
    address = driver.get("cuMemAddressReserve", 3 * BLOCK, 0, 0, 0)
    for start in (address, address + BLOCK):
        block = create(driver)
        driver.cuMemMap(start, BLOCK, 0, block, 0)
        driver.cuMemRelease(block)
    grant(driver, address, 2 * BLOCK, 0)
    return address


def free_bytes(driver):
    return driver.get("cuMemGetInfo_v2", byref(c_uint64()))


def test_a_copy_may_span_blocks(gpu):
    middle, words = two_blocks(gpu) + BLOCK - 8, np.arange(4, dtype=np.uint32)
    gpu.cuMemcpyHtoD_v2(middle, words, words.nbytes)
    assert gpu.download(middle, 4, np.uint32).tolist() == words.tolist()


def test_a_released_block_counts_until_it_is_unmapped(sim):
    before, address = free_bytes(sim), two_blocks(sim)
    assert free_bytes(sim) == before - 2 * BLOCK
    with pytest.raises(DriverError, match="error 2:"):
        create(sim, before)
    sim.cuMemUnmap(address, 2 * BLOCK)
    sim.cuMemAddressFree(address, 3 * BLOCK)
    assert free_bytes(sim) == before


def test_peer_access_between_contexts_does_not_cover_it(sim):
    address = two_blocks(sim)
    grant(sim, address + BLOCK, BLOCK, 1)
    sim.use(1)
    sim.cuCtxEnablePeerAccess(sim.contexts[0], 0)
    own, store = sim.alloc(4), sim.function(sim.load(STORE))
    sim.launch(store, address + BLOCK, 0, block=1)
    sim.cuMemcpyPeerAsync(own, sim.contexts[1], address, sim.contexts[0], 4, 0)
    with pytest.raises(DriverError, match="cuMemSetAccess has given no access"):
        sim.cuMemcpyAsync(own, address, 4, 0)
    with pytest.raises(DriverError, match=r"error 700: .*cuMemSetAccess has given no access"):
        sim.launch(store, address, 0, block=1)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda sim, at: create(sim, BLOCK + 1), "not a multiple"),
        (lambda sim, at: sim.cuMemMap(at, BLOCK, 0, create(sim), 0), "not yet mapped"),
        (lambda sim, at: sim.cuMemMap(at + 3 * BLOCK, BLOCK, 0, create(sim), 0), "reserved"),
        (lambda sim, at: sim.cuMemUnmap(at, BLOCK // 2), "not whole mappings"),
        (lambda sim, at: grant(sim, at, 3 * BLOCK, 0), "not whole mappings"),
        (lambda sim, at: sim.cuMemAddressFree(at, 3 * BLOCK), "still mapped"),
        (lambda sim, at: sim.cuMemsetD8_v2(at + 2 * BLOCK, 0, 1), "out of bounds"),
    ],
)
def test_mistakes(sim, mistake, message):
    address = two_blocks(sim)
    with pytest.raises(DriverError, match=message):
        mistake(sim, address)
