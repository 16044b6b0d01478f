"""The benchmarks, on small models and without Inductor. No test here depends on a time."""

import importlib.util
import json
from xml.etree import ElementTree

import pytest
import torch

from benchmarks import catalogue, compile_time, measure, peers, resized, tables
from benchmarks.__main__ import main
from benchmarks.figures import Figures, Measurement
from benchmarks.floor import Floor

HOST = peers.Setting("host", torch.float32)


@pytest.fixture(autouse=True)
def hurry(monkeypatch):
    monkeypatch.setattr(measure, "SAMPLE_SECONDS", 1e-6)
    monkeypatch.setattr(measure, "PAUSE_SECONDS", 0)
    monkeypatch.setattr(measure.memory.gc, "collect", lambda *_: 0)


def bench(folder, *arguments):
    path = folder / "figures.json"
    status = main([*arguments, "--small", "--target=host", "--rounds=2", f"--json={path}"])
    return status, json.loads(path.read_text())


def test_a_product_beside_its_floor(tmp_path, capsys):
    name, picture = "linear-8x16x32", tmp_path / "chart.svg"
    status, figures = bench(tmp_path, name, "--peers=eager,partita", f"--chart={picture}")
    assert status == 0
    floor, ours = figures["floors"][name], figures["workloads"][name]["partita"]
    assert floor["operations"] == 2 * 8 * 16 * 32
    assert floor["bytes"] == 4 * (8 * 16 + 16 * 32 + 8 * 32)
    assert ours["share_of_floor"] == pytest.approx(Floor(**floor).ms / ours["median_ms"])
    assert ours["rounds"] == 2
    assert f"| `{name}` |" in capsys.readouterr().out
    assert {name, "Eager", "Partita"} <= set(ElementTree.parse(picture).getroot().itertext())


@pytest.mark.skipif("AVX" not in torch.backends.cpu.get_cpu_capability(), reason="needs AVX2")
def test_partita_alone_with_avx2(tmp_path):
    status, figures = bench(tmp_path, "linear-8x16x32", "--avx2")
    assert status == 0
    assert "AVX2 only" in figures["hardware"]
    assert list(figures["workloads"]["linear-8x16x32"]) == ["partita"]


@pytest.mark.parametrize("name", ["nf4-decode", "training-step"])
def test_a_workload_with_state_passes_its_check(name, tmp_path, monkeypatch):
    pytest.importorskip("bitsandbytes")
    monkeypatch.setattr(measure, "_probes", lambda _: [])
    status, figures = bench(tmp_path, name, "--peers=partita,onnxruntime")
    assert status == 0
    assert figures["workloads"][name]["partita"]["relative_error"] < 1e-4


@pytest.mark.parametrize("name", catalogue.GROUPS["suite"])
def test_each_call_of_a_workload_does_the_same_work(name):
    if name == "nf4-decode":
        pytest.importorskip("bitsandbytes")
    workload = catalogue.WORKLOADS[name](True)
    with torch.set_grad_enabled(workload.task == "train"):
        call = peers.eager(workload, HOST).call
        first, second = call(), call()
    assert second < first if workload.task == "train" else torch.equal(first, second)


def test_causal_attention_counts_half_of_its_scores():
    with torch.no_grad():
        _, operations = measure._reference(catalogue.WORKLOADS["llama-prefill"](True))
    tokens, width, inner, vocabulary, head = 16, 64, 128, 256, 32
    layer = 2 * tokens * (4 * width * width + 3 * width * inner) + 2 * tokens * tokens * width
    # Some versions of transformers make the rotary angles with a product.
    assert operations - (2 * layer + 2 * width * vocabulary) in (0, tokens * head)


def test_onnx_runtime_runs_or_says_why_not(tmp_path, monkeypatch):
    monkeypatch.setattr(measure, "_probes", lambda _: [])
    status, figures = bench(tmp_path, "linear-8x16x32", "--peers=onnxruntime")
    result = figures["workloads"]["linear-8x16x32"]["onnxruntime"]
    assert status == 0
    assert result["median_ms" if importlib.util.find_spec("onnxruntime") else "skipped"]


def test_a_wrong_result_fails_and_is_not_timed(tmp_path, monkeypatch):
    def wrong(workload, setting):
        call = peers.eager(workload, setting).call
        return peers.Runner(lambda: call() * 1.001)

    monkeypatch.setitem(peers.PEERS, "partita-frozen", wrong)
    status, figures = bench(tmp_path, "tiny", "--peers=eager,partita-frozen")
    result = figures["workloads"]["tiny"]["partita-frozen"]
    assert status == 1
    assert (result["failure"], result["median_ms"]) == (
        "relative error 1.0e-03 is over 1e-04",
        None,
    )


def test_the_command_for_training_takes_sizes(tmp_path, monkeypatch):
    monkeypatch.setattr(measure, "_probes", lambda _: [])
    measured, original = [], measure._reference
    monkeypatch.setattr(measure, "_reference", lambda x: measured.append(x) or original(x))
    sizes = ["--layers=1", "--batch=3", "--length=5"]
    assert resized.training_command([*sizes, "--target=host", "--peers=eager", "--rounds=2"]) == 0
    (workload,) = measured
    assert (workload.model.model.config.num_hidden_layers, *workload.inputs[0].shape) == (1, 3, 5)


def test_the_command_for_four_bits_keeps_its_json(tmp_path, monkeypatch):
    pytest.importorskip("bitsandbytes")
    monkeypatch.setattr(measure, "_probes", lambda _: [])
    path = tmp_path / "figures.json"
    options = ["--target=host", "--peers=eager,partita", "--rounds=2", f"--json={path}"]
    sizes = ["--rows", "3", "--layers=1", "--width=128", "--nested"]
    assert resized.four_bit_command([*sizes, *options]) == 0
    figures = json.loads(path.read_text())
    assert figures["bits"] == 4 + 8 / 64 + 32 / (64 * 256)
    assert list(figures["median_ms"]["3"]) == ["bitsandbytes", "partita-nf4"]


def test_more_layers_compile_no_more_kernels():
    few, more = (compile_time.first_call("partita", "host", n, small=True) for n in (2, 3))
    assert few["kernels"] == more["kernels"] < few["launches"] < more["launches"]
    phases = ("capture", "import", "compile", "load", "run")
    assert sum(more[phase] for phase in phases) == pytest.approx(more["total"])


def saved(path, name, hardware="a CPU", **medians):
    figures = Figures("host", "float32", hardware, "2", False)
    results = {
        peer: Measurement(median_ms=ms, quartiles_ms=(ms, ms)) for peer, ms in medians.items()
    }
    figures.record(name, results, None)
    figures.save(path)
    return f"--load={path}"


def test_separate_runs_merge_into_one_mean(tmp_path, capsys):
    first = saved(tmp_path / "a.json", "vit-base", eager=4, inductor=2, partita=1)
    second = saved(tmp_path / "b.json", "bert-base", eager=8, inductor=9, partita=1)
    assert main([first, second, f"--json={tmp_path / 'all.json'}"]) == 0
    assert "| partita | eager and inductor | 4.00x | 2.00x | 2 |" in capsys.readouterr().out
    assert list(Figures.load(tmp_path / "all.json").workloads) == ["vit-base", "bert-base"]

    with pytest.raises(SystemExit):
        main([first, saved(tmp_path / "c.json", "bert-base", "another CPU")])
    assert "cannot merge figures of host, float32, on another CPU" in capsys.readouterr().err


def test_times_from_a_busy_machine_are_flagged():
    figures = Figures("host", "float32", "a CPU", "2", False)
    for name, contention in (("vit-base", 0.02), ("bert-base", 0.5)):
        result = Measurement(median_ms=1, quartiles_ms=(1, 1), contention=contention)
        figures.record(name, {"eager": result}, None)
    assert tables.markdown(figures).endswith("as the machine was busy: bert-base")


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("linear-0x1x1", "unknown workload linear-0x1x1"),
        ("--peers=eager,iree", "no peer 'iree'"),
        ("--rounds=1", "at least 2 rounds"),
        (f"--load={__file__}", "holds no figures"),
    ],
)
def test_bad_arguments(argument, message, capsys):
    with pytest.raises(SystemExit):
        main([argument])
    assert message in capsys.readouterr().err


def test_numbers_have_three_digits():
    assert list(map(tables.number, (0.01234, 2, 99.96, 1234.5))) == [
        "0.0123",
        "2.00",
        "100",
        "1234",
    ]
