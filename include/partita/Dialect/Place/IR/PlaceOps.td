//===- PlaceOps.td - Ops of the place dialect -----------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_DIALECT_PLACE_IR_PLACEOPS_TD
#define PARTITA_DIALECT_PLACE_IR_PLACEOPS_TD

include "partita/Dialect/Place/IR/PlaceAttrs.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

class Place_Op<string mnemonic, list<Trait> traits = []>
    : Op<Place_Dialect, mnemonic, traits>;

def Place_DeviceMapOp
    : Place_Op<"device_map", [HasParent<"::mlir::ModuleOp">]> {
  let summary = "Assigns weights to devices by the names of their modules";
  let description = [{
    A key covers the weight of that name and all whose names go on from it after
    a dot. The empty key covers every weight, and the longest key wins.

    A value is a logical device, or `"cpu"` or `"disk"` for weights that rest on
    the host and are copied, for each use, to the first device in the map.
    `#place.on<gpu 1, memory = host>` offloads them for another device.

    ```mlir
    place.device_map ["embed" = 0, "layers.0" = 0, "layers.1" = 1, "" = "cpu"]
    ```
  }];
  let arguments = (ins StrArrayAttr:$keys, ArrayAttr:$devices);
  let assemblyFormat = "custom<Entries>($keys, $devices) attr-dict";
  let hasVerifier = 1;
}

def Place_TransferOp : Place_Op<"transfer", [Pure]> {
  let summary = "Gives a tensor another placement";
  let description = [{
    The only op whose operand and result may be placed differently. An operand
    with no placement yet is taken from wherever it turns out to be.

    ```mlir
    %y = place.transfer %x : tensor<8xf32, #place.on<gpu 0>>
                          to tensor<8xf32, #place.on<gpu 1>>
    ```
  }];
  let arguments = (ins AnyRankedTensor:$input);
  let results = (outs AnyRankedTensor:$result);
  let assemblyFormat = "$input attr-dict `:` type($input) `to` type($result)";
  let hasVerifier = 1;
  let hasFolder = 1;
}

def Place_CollectiveOp : Place_Op<"collective",
    [DeclareOpInterfaceMethods<MemoryEffectsOpInterface>]> {
  let summary = "Exchanges tensors along an axis of devices or of processes";
  let description = [{
    What a transfer within a mesh becomes once each device has its own tensors.
    There is an input and a result on each device along the axis, in order.

    - `all_reduce` gives each the sum of the inputs.
    - `all_gather` gives each the inputs, stacked along a new first dimension.
    - `reduce_scatter` takes such stacks, and gives each its row of their sum.

    With `processes`, the axis runs through the processes that run the program,
    each of which has one input. Only `all_reduce` is possible there. Each
    process must run the same ones, in the same order and on the same logical
    devices. Those that follow one another are sent in buckets, while the ops
    after them run.

    ```mlir
    %sums:2 = place.collective all_reduce over "tp" %a, %b
        : (!on0, !on1) -> (!on0, !on1)
    %sum = place.collective all_reduce over "dp" processes %gradient
        : (tensor<8xf32>) -> tensor<8xf32>
    ```

    Without `over`, the axis is `tp`. The second has the short form
    `place.all_reduce %gradient : tensor<8xf32> to tensor<8xf32>`.
  }];
  let arguments = (ins Place_CollectiveKind:$kind,
                       DefaultValuedStrAttr<StrAttr, "tp">:$axis,
                       UnitAttr:$spans_processes,
                       Variadic<AnyRankedTensor>:$inputs);
  let results = (outs Variadic<AnyRankedTensor>:$outputs);
  let assemblyFormat = [{
    $kind (`over` $axis^)? (`processes` $spans_processes^)? $inputs attr-dict
    `:` functional-type(operands, results)
  }];
  let useCustomPropertiesEncoding = 1;
  let hasVerifier = 1;
}

#endif // PARTITA_DIALECT_PLACE_IR_PLACEOPS_TD
