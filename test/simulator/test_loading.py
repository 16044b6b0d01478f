"""PTX that is malformed, unknown or too new is refused when it loads."""

import random
import re

import numpy as np
import pytest
from cuda_driver import DriverError, kernel
from foreign import nvcc_ptx


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("frobnicate.b32 %r0;", "unknown instruction 'frobnicate.b32'"),
        ("add.twice.s32 %r0, %r0, 1;", "'add.twice.s32': unsupported modifier .twice"),
        ("add.s32 %r0, %r0;", "'add.s32': too few operands"),
        ("add.s32 %r0, %r0, 1, 2;", "'add.s32': expected 3 operands, but found 4"),
        ("add.s32 %r16, %r0, 1;", "'add.s32': '%r16' is not declared"),
        ("add.s64 %d0, %r0, 1;", "'add.s64': '%r0' has the wrong type"),
        ("ld.global.u32 %r0, [tile];", "'ld.global.u32': 'tile' is in another state space"),
        ("cp.async.cg.shared.global [%s], [%a], 8;", "cannot copy 8 bytes"),
        ("bra nowhere;", "'bra': there is no label 'nowhere'"),
        ("call elsewhere;", "'elsewhere' is not a function that this module defines"),
        ("add.rn.bf16 %h0, %h0, %h0;", "needs sm_90, but the target is sm_80"),
        (".shared .b8 more[45057];", "49153 bytes, but the limit is 49152"),
        ("mov.b32 %r0 1;", "expected ';', but found '1'"),
    ],
)
def test_bad_instruction(sim, body, message):
    with pytest.raises(DriverError, match=f"218: .*PTX line 10: .*{re.escape(message)}"):
        sim.load(kernel(body))
    assert sim.live_resources() == [2, 0, 0, 0, 0, 0, 0, 0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "sm_89"}, "218: .*PTX for sm_89 cannot run on the chip, sm_86"),
        ({"target": "sm_90a"}, "218: .*PTX for sm_90a cannot run"),
        ({"version": "9.1"}, "222: .*PTX 9.1 is too new"),
        ({"version": "6.5"}, "218: .*needs PTX 7.0"),
    ],
)
def test_too_new(sim, options, message):
    with pytest.raises(DriverError, match=message):
        sim.load(kernel("cp.async.wait_all;", **options))


def test_a_cubin_is_declined_quietly(sim, capfd):
    with pytest.raises(DriverError, match="error 209"):
        sim.load("\x7fELF")
    assert capfd.readouterr().err == ""


def test_the_error_log(sim):
    log = np.zeros(200, np.uint8)
    options, values = np.int32([5, 6]), np.uint64([log.ctypes.data, log.size])
    with pytest.raises(DriverError):
        sim.get("cuModuleLoadDataEx", kernel("oops;").encode(), 2, options, values)
    assert log.tobytes().rstrip(b"\0") == b"PTX line 10: unknown instruction 'oops'"


def test_damaged_ptx_never_crashes(sim):
    header, *functions = re.split(r"(?=\.visible \.entry)", nvcc_ptx("kernels.cu"))
    header = header[: header.index(".address_size")] + ".address_size 64\n"
    generator, statuses = random.Random(0), set()
    for _ in range(1000):
        tokens = re.findall(r"\s*(?:[.%$]?[\w$]+|\S)", generator.choice(functions)[:6000])
        tokens[generator.randrange(len(tokens))] = generator.choice(["", *tokens])
        try:
            sim.cuModuleUnload(sim.load(header + "".join(tokens)))
            statuses.add(0)
        except DriverError as error:
            statuses.add(error.status)
    assert statuses == {0, 218}


def test_each_device_may_have_its_own_chip(configure):
    driver, ptx = configure(devices=3, chip="sm_75,sm_90"), kernel("", target="sm_90")
    driver.start(devices=3)
    assert [driver.get("cuDeviceGetAttribute", 75, device) for device in range(3)] == [7, 9, 9]
    with pytest.raises(DriverError, match="cannot run on the chip, sm_75"):
        driver.load(ptx)
    driver.use(2)
    driver.load(ptx)
