// RUN: partita-opt %s --emit-bytecode | partita-opt | FileCheck %s

!x = tensor<4xf32>
!at = tensor<4xi64>

func.func @flags(%x: !x, %at: !at) {
  // CHECK: partita.gather %{{.*}}] :
  %0 = partita.gather %x[%at] : (!x, !at) -> !x
  // CHECK: partita.gather %{{.*}}] {indices_checked} :
  %1 = partita.gather %x[%at] {indices_checked} : (!x, !at) -> !x
  // CHECK: partita.scatter accumulate %{{.*}}] :
  %2 = partita.scatter accumulate %x into %x[%at] : (!x, !x, !at) -> !x
  // CHECK: partita.scatter %{{.*}}] {indices_checked} :
  %3 = partita.scatter %x into %x[%at] {indices_checked} : (!x, !x, !at) -> !x
  // CHECK: partita.scatter ordered %{{.*}}] :
  %4 = partita.scatter %x into %x[%at] {partita.ordered} : (!x, !x, !at) -> !x
  return
}
