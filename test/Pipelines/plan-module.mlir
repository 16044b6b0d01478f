// DEFINE: %{plan} = partita-opt %s --partita-graph-pipeline --place-choose-map=
// DEFINE: %{small} = device-map=auto sizes={"n":1}

// Each weight takes 64 KiB and the global 16 KiB. The shared weight counts once.
// RUN: %{plan}'%{small} max-memory={"0":"212KiB"}' | FileCheck %s --check-prefix=RESIDENT
// RESIDENT-NOT: memory = host

// Either function would fit alone.
// RUN: %{plan}'%{small} max-memory={"0":"200KiB"}' | FileCheck %s --check-prefix=OFFLOADED
// OFFLOADED: memory = host

// So would the rows of one function, which have sizes of their own.
// RUN: %{plan}'device-map=auto sizes={"n":1,"decode":{"n":4}} max-memory={"0":"220KiB"}' | FileCheck %s --check-prefix=RESIDENT
// RUN: %{plan}'device-map=auto sizes={"n":1,"decode":{"n":16}} max-memory={"0":"220KiB"}' | FileCheck %s --check-prefix=OFFLOADED

// The functions take turns with one buffer for their own weights.
// RUN: %{plan}'%{small} max-memory={"0":"150KiB"}' | FileCheck %s --check-prefix=TURNS
// TURNS: "shared" = 0,
// TURNS-NEXT: "encoder" = #place.on<gpu 0, memory = host>,
// TURNS-NEXT: "decoder" = #place.on<gpu 0, memory = host>]

// RUN: %{plan}'%{small} max-memory={"0":"150KiB","1":"150KiB"} placed={"shared":1,"encoder.weight":1}' \
// RUN:   | FileCheck %s --check-prefix=PLACED
// PLACED: "shared" = 1,
// PLACED-NEXT: "encoder" = 1,
// PLACED-NEXT: "decoder" = 0]

// RUN: %{plan}'%{small} devices=2 placed={"decoder":"offload:1"}' | FileCheck %s --check-prefix=STREAMED
// STREAMED: "decoder" = #place.on<gpu 1, memory = host>]

// RUN: not %{plan}'%{small} max-memory={"0":"150KiB"} placed={"shared":0,"encoder":0}' 2>&1 \
// RUN:   | FileCheck %s --check-prefix=FULL
// FULL: the model does not fit: with its weights offloaded, but for 131072 bytes that are placed already, gpu 0 needs

// RUN: not %{plan}'%{small} placed={"shared":3}' 2>&1 | FileCheck %s --check-prefix=OUTSIDE
// OUTSIDE: option 'placed' puts "shared.weight" on device 3, which the plan may not use

// The C API gives the map with a key for each weight, and the same placement follows from it.
// DEFINE: %{api} = %python %S/Inputs/plan.py %s 'sizes={"n":1}'
// RUN: %{api} 'max-memory={"1":"150KiB"}' > %t.json && FileCheck %s --check-prefix=JSON < %t.json
// JSON: {"shared":1,"encoder":"offload:1","decoder":"offload:1",
// JSON-SAME: "shared.weight":1,"encoder.weight":"offload:1","unused":"offload:1","decoder.weight":"offload:1"}
// RUN: partita-opt %s --partita-graph-pipeline --partita-place-pipeline='%{small} max-memory={"1":"150KiB"}' \
// RUN:   | grep -v '^ *"' > %t.planned
// RUN: xargs -0 -I MAP partita-opt %s --partita-graph-pipeline --partita-place-pipeline=device-map=MAP < %t.json \
// RUN:   | grep -v '^ *"' | diff - %t.planned

// RUN: %{api} 'max-memory={"0":1000}' 2>&1 | FileCheck %s --check-prefix=TOO-SMALL
// TOO-SMALL: code 2
// RUN: %{api} 'device-map={"":0}' 2>&1 | FileCheck %s --check-prefix=INVALID
// INVALID: code 3
// INVALID: to plan, option 'device-map' must be auto, balanced, balanced_low_0 or sequential

!rows = tensor<?x128xf32, #partita.sizes<n>>
!w = tensor<128x128xf32>
partita.global @cache : tensor<32x128xf32>

func.func @encode(%x: !rows) -> !rows attributes {partita.symbols = #partita.symbols<n>} {
  %shared = partita.weight "shared.weight" : !w
  %own = partita.weight "encoder.weight" : !w
  %unused = partita.weight "unused" : !w
  %0 = partita.matmul %x, %shared : (!rows, !w) -> !rows
  %1 = partita.matmul %0, %own : (!rows, !w) -> !rows
  return %1 : !rows
}

func.func @decode(%x: !rows) -> !rows attributes {partita.symbols = #partita.symbols<n in [1, 32]>} {
  %shared = partita.weight "shared.weight" : !w
  %own = partita.weight "decoder.weight" : !w
  %cache = partita.read @cache : tensor<32x128xf32>
  %past = partita.slice %cache from [0, 0] step [1, 1] : tensor<32x128xf32> to !rows
  %0 = partita.matmul %x, %shared : (!rows, !w) -> !rows
  %1 = partita.matmul %0, %own : (!rows, !w) -> !rows
  %2 = partita.add %1, %past : !rows
  return %2 : !rows
}
