// RUN: partita-opt %s -split-input-file -verify-diagnostics --partita-check-input \
// RUN:   | partita-opt -split-input-file | FileCheck %s

// CHECK: partita.global @cache.0.keys : tensor<2x4xf32>
// CHECK: partita.global @count = dense<1> : tensor<i64>
// CHECK: partita.global @pair = dense<[1, 2]> : tensor<2xi32> on #place.on<gpu 1>
// CHECK: partita.global @bn.running_mean from_weights {place.split = 0 : i64} : tensor<8xf32>
partita.global @"cache.0.keys" : tensor<2x4xf32>
partita.global @count = dense<1> : tensor<i64>
partita.global @pair = dense<[1, 2]> : tensor<2xi32> on #place.on<gpu 1>
partita.global @"bn.running_mean" from_weights {place.split = 0} : tensor<8xf32>

// CHECK: %[[OLD:.*]] = partita.read @count : tensor<i64>
// CHECK: partita.update %[[OLD]] with %arg0
func.func @set(%x: tensor<i64>) {
  %old = partita.read @count : tensor<i64>
  partita.update %old with %x : tensor<i64>, tensor<i64>
  return
}

// -----

// expected-error @below {{needs fixed sizes, but has 'tensor<?xf32, #partita.sizes<n>>'}}
partita.global @g : tensor<?xf32, #partita.sizes<n>>

// -----

// expected-error @below {{cannot be partial, or in the host's memory}}
partita.global @g : tensor<4xf32, #place.on<gpu 0, memory = host>>

// -----

// expected-error @below {{cannot start both as a value and from the weights}}
partita.global @g from_weights = dense<1> : tensor<i64>

// -----

// expected-error @below {{needs a dense<...> value of type 'tensor<2xi64>'}}
partita.global @g = sparse<[[0]], [1]> : tensor<2xi64>

// -----

func.func @no_global() {
  // expected-error @below {{names @missing, which is no global}}
  %0 = partita.read @missing : tensor<i64>
  return
}

// -----

partita.global @g : tensor<4xf32>
func.func @other_type() {
  // expected-error @below {{gives 'tensor<8xf32>', but @g holds 'tensor<4xf32>'}}
  %0 = partita.read @g : tensor<8xf32>
  return
}

// -----

partita.global @g : tensor<4xf32>
func.func @split_of_one_read() {
  // expected-error @below {{has 'place.split', which belongs on the global}}
  %0 = partita.read @g {place.split = 0} : tensor<4xf32>
  return
}

// -----

// expected-note @below {{which 'partita.read' gives}}
partita.global @g : tensor<4xf32>
func.func @weight_and_global() {
  // expected-error @below {{weight "g" has the name of a global}}
  %0 = partita.weight "g" : tensor<4xf32>
  return
}
