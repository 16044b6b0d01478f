"""The figures of a run, as they are kept in JSON, and the ratios between them."""

import dataclasses
import json
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from benchmarks.catalogue import GROUPS
from benchmarks.floor import Floor

# The gain is over the faster of these.
RIVALS = ("eager", "inductor")
# One of ours, and the peers of which the fastest is compared with it.
_COMPARISONS = (
    ("partita", RIVALS),
    ("partita", ("inductor",)),
    ("partita", ("onnxruntime",)),
    ("partita", ("eager",)),
    ("partita-split", ("accelerate-split",)),
)


@dataclass
class Measurement:
    """One peer on one workload. One that failed, or was skipped, has only the reason."""

    failure: str | None = None
    skipped: str | None = None
    relative_error: float | None = None
    activation_bytes: int | None = None
    peak_bytes: int | None = None
    first_call_seconds: float | None = None
    rounds: int | None = None
    median_ms: float | None = None
    quartiles_ms: tuple[float, float] | None = None
    speedup_over_eager: float | None = None
    share_of_floor: float | None = None
    # The share of the cores that other processes took while the workload was timed.
    contention: float | None = None


@dataclass
class Mean:
    """A geometric mean of gains."""

    of: str
    over: Sequence[str]
    gain: float
    least: float
    workloads: int


@dataclass
class Figures:
    target: str
    dtype: str
    hardware: str
    torch: str
    small: bool
    workloads: dict[str, dict[str, Measurement]] = field(default_factory=dict)
    floors: dict[str, Floor] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)

    @property
    def conditions(self) -> str:
        models = ", with small models" if self.small else ""
        return f"{self.target}, {self.dtype}, on {self.hardware}; torch {self.torch}{models}"

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            stored = json.loads(path.read_text())
            figures = cls(
                *(stored[key] for key in ("target", "dtype", "hardware", "torch", "small"))
            )
            for name, peers in stored["workloads"].items():
                figures.workloads[name] = {peer: Measurement(**m) for peer, m in peers.items()}
            figures.floors = {name: Floor(**x) for name, x in stored.get("floors", {}).items()}
            figures.skipped = dict(stored.get("skipped", {}))
        except OSError as error:
            raise ValueError(f"cannot read {path}: {error.strerror}") from error
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise ValueError(f"{path} holds no figures of ./dev bench") from error
        return figures

    def save(self, path: Path) -> None:
        rounds = [x.rounds for peers in self.workloads.values() for x in peers.values() if x.rounds]
        derived = {
            "rounds": min(rounds, default=0),
            "means": [dataclasses.asdict(mean) for mean in self.means()],
        }
        path.write_text(json.dumps(dataclasses.asdict(self) | derived, indent=2) + "\n")

    def record(self, name: str, results: dict[str, Measurement], floor: Floor | None) -> None:
        """Replaces a workload whole, as only peers that took turns can be compared."""
        self.workloads[name] = results
        self.skipped.pop(name, None)
        self.floors.pop(name, None)
        if floor:
            self.floors[name] = floor

    def merge(self, later: "Figures") -> None:
        if later.conditions != self.conditions:
            raise ValueError(f"cannot merge figures of {later.conditions} into {self.conditions}")
        self.skipped |= {k: why for k, why in later.skipped.items() if k not in self.workloads}
        for name, results in later.workloads.items():
            self.record(name, results, later.floors.get(name))

    def result(self, name: str, peer: str) -> Measurement:
        return self.workloads[name].get(peer, Measurement())

    def gain(self, name: str, of: str = "partita", over: Sequence[str] = RIVALS) -> float | None:
        """How many times as fast `of` is as the fastest of those in `over` that were timed."""
        ours = self.result(name, of).median_ms
        theirs = [ms for peer in over if (ms := self.result(name, peer).median_ms)]
        return min(theirs) / ours if ours and theirs else None

    def means(self) -> list[Mean]:
        """Each is over those workloads of the suite in which all of its peers were timed."""
        means = []
        for of, over in _COMPARISONS:
            gains = [
                gain
                for name in GROUPS["suite"]
                if name in self.workloads
                and all(self.result(name, peer).median_ms for peer in over)
                and (gain := self.gain(name, of, over))
            ]
            if gains:
                means.append(
                    Mean(of, over, statistics.geometric_mean(gains), min(gains), len(gains))
                )
        return means
