// RUN: partita-opt %s -split-input-file -verify-diagnostics

// expected-error @below {{must hold one map, rows, matmul, attention, chain, sort, recurrence or state_scan op}}
kernel.func @two_roots() {
  kernel.map (%i < 4) {}
  kernel.map (%i < 4) {}
}

// -----

kernel.func @undeclared_symbol(%x: memref<?xf32>) {
  kernel.map (%i < 4) {
    // expected-error @below {{uses n, which is not declared}}
    %a = kernel.load %x[%i + n] : memref<?xf32>
  }
}

// -----

kernel.func @undeclared_in_an_index() {
  kernel.map (%i < 4) {
    // expected-error @below {{uses n, which is not declared}}
    %a = kernel.index [n]
  }
}

// -----

kernel.func @narrow_atomic(%x: memref<?xf16>) {
  kernel.map (%i < 4) {
    %a = kernel.load %x[%i] : memref<?xf16>
    // expected-error @below {{accumulates only elements of 32 or 64 bits}}
    kernel.store accumulate %a, %x[0] : memref<?xf16>
  }
}

// -----

kernel.func @map_yields(%x: memref<?xf32>) {
  // expected-error @below {{body must yield nothing}}
  kernel.map (%i < 4) {
    %a = kernel.load %x[%i] : memref<?xf32>
    kernel.yield %a : f32
  }
}

// -----

kernel.func @narrow_sum(%x: memref<?xf16>) {
  kernel.rows (%i < 4) {
    // expected-error @below {{body must yield 'f32'}}
    %sum = kernel.reduce sum (%k < 4) {
      %a = kernel.load %x[%k] : memref<?xf16>
      kernel.yield %a : f16
    } : f32
  }
}

// -----

kernel.func @scan_of_two_dimensions() {
  kernel.rows (%i < 4) {
    // expected-error @below {{needs 1 extents, but has 2}}
    kernel.scan sum [4, 4] element(%j, %k) {} epilogue(%j, %k) {}
  }
}

// -----

kernel.func @operand_stores(%x: memref<?xf32>) {
  // expected-error @below {{lhs may not store}}
  kernel.matmul [1, 4, 4, 4] lhs(%b, %i, %k) {
    %a = kernel.load %x[%k] : memref<?xf32>
    kernel.store %a, %x[%i] : memref<?xf32>
    kernel.yield %a : f32
  } rhs(%b, %k, %j) {} epilogue(%b, %i, %j, %sum: f32) {}
}

// -----

kernel.func @symbolic_head_size(%x: memref<?xf32>) symbols <d> {
  // expected-error @below {{needs a constant head size and value size}}
  kernel.attention [1, 1, 4, 4, d, d] query(%b, %h, %i, %d) {
    %a = kernel.load %x[%d] : memref<?xf32>
    kernel.yield %a : f32
  } key() {} value() {} score() {} epilogue() {}
}

// -----

// expected-error @below {{must hold one or more variants, and nothing else}}
kernel.entry @no_variant symbols <> {
^bb0:
}

// -----

kernel.entry @flat_grid symbols <> {
  // expected-error @below {{needs a grid and a block of three dimensions}}
  kernel.variant "k" if(1) grid [1] block [1, 1, 1] scratch(0)
}

// -----

kernel.func @group_of_one() {
  // expected-error @below {{needs two or more members}}
  kernel.group { kernel.map (%i < 4) {} }
}

// -----

kernel.func @members_that_race(%x: memref<?xf32>) {
  // expected-error @below {{has a member that touches what another writes}}
  kernel.group {
    kernel.map (%i < 4) { %a = kernel.load %x[%i] : memref<?xf32> }
  }, {
    kernel.map (%i < 4) {
      %zero = arith.constant 0.0 : f32
      kernel.store %zero, %x[%i] : memref<?xf32>
    }
  }
}

// -----

kernel.func @member_with_variants(%x: memref<?xf32>) symbols <m> {
  // expected-error @below {{needs products with a constant number of rows}}
  kernel.group { kernel.map (%i < 4) {} }, {
    kernel.matmul [1, m, 1, 1] lhs(%b, %i, %k) {
      %a = kernel.load %x[%i] : memref<?xf32>
      kernel.yield %a : f32
    } rhs(%b, %k, %j) {
      %a = kernel.load %x[0] : memref<?xf32>
      kernel.yield %a : f32
    } epilogue(%b, %i, %j, %sum: f32) {}
  }
}

// -----

kernel.func @uniform_without_a_value() {
  // expected-error @below {{must yield 'f32'}}
  %0 = kernel.uniform {} : f32
  kernel.map (%i < 4) {}
}

// -----

kernel.func @uniform_that_stores(%x: memref<?xf32>) {
  // expected-error @below {{may not store}}
  %0 = kernel.uniform {
    %zero = arith.constant 0.0 : f32
    kernel.store %zero, %x[0] : memref<?xf32>
    kernel.yield %zero : f32
  } : f32
  kernel.map (%i < 4) {}
}

// -----

kernel.func @sort_of_floats() symbols <> {
  // expected-error @below {{needs keys of i32 or i64}}
  kernel.sort [1, 8, 8] key(%r, %j) {
    %key = arith.constant 0.0 : f32
    kernel.yield %key : f32
  } epilogue(%r, %i, %position: i64) {
  }
}

// -----

kernel.func @recurrence_of_integers() symbols <> {
  // expected-error @below {{needs terms of f32 or f64}}
  kernel.recurrence [1, 8, 8] term(%b, %c, %i, %k) {
    %term = arith.constant 0 : i32
    kernel.yield %term : i32
  } epilogue(%b, %c, %i, %sum: i32) {
  }
}

// -----

kernel.func @paged_score_with_a_mask(%x: memref<?xbf16>, %table: memref<?xi32>, %y: memref<?xf32>)
    symbols <n in [1, 512]> {
  // expected-error @below {{score may not load}}
  kernel.paged_attention [1, 1, n, 1024, 64, 64] count(%b) {
    %0 = kernel.load %table[32] : memref<?xi32>
    %1 = arith.index_cast %0 : i32 to index
    kernel.yield %1 : index
  } first(%b, %h, %i) {
    %0 = arith.constant 0 : index
    kernel.yield %0 : index
  } end(%b, %h, %i) {
    %0 = kernel.index [%i + 500]
    kernel.yield %0 : index
  } query(%b, %h, %i, %d) {
    %0 = kernel.load %x[64 * %i + %d] : memref<?xbf16>
    kernel.yield %0 : bf16
  } key(%b, %h, %j, %d) {
    %0 = kernel.load %table[%j floordiv 32] : memref<?xi32>
    %page = arith.index_cast %0 : i32 to index
    %1 = kernel.load %x[2048 * %page + 64 * (%j mod 32) + %d] : memref<?xbf16>
    kernel.yield %1 : bf16
  } value(%b, %h, %j, %e) {
    %0 = kernel.load %table[%j floordiv 32] : memref<?xi32>
    %page = arith.index_cast %0 : i32 to index
    %1 = kernel.load %x[2048 * %page + 64 * (%j mod 32) + %e] : memref<?xbf16>
    kernel.yield %1 : bf16
  } score(%b, %h, %i, %j, %dot: f32) {
    %0 = kernel.load %y[%j] : memref<?xf32>
    kernel.yield %0 : f32
  } epilogue(%b, %h, %i, %e, %output: f32) {
    kernel.store %output, %y[64 * %i + %e] : memref<?xf32>
  } statistics(%b, %h, %i, %greatest: f32, %total: f32) {}
}
