//===- PlaceAttrs.td - The place dialect and its attributes ---------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_DIALECT_PLACE_IR_PLACEATTRS_TD
#define PARTITA_DIALECT_PLACE_IR_PLACEATTRS_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"

def Place_Dialect : Dialect {
  let name = "place";
  let cppNamespace = "::mlir::partita::place";
  let summary = "Says which devices hold each tensor";
  let description = [{
    A tensor's placement is part of its type, so no rewrite can lose it, and a
    missing transfer is a verifier error. Device numbers are logical: they are
    bound to real devices when a program loads.
  }];
  let useDefaultAttributePrinterParser = 1;
  let extraClassDeclaration = [{
    std::optional<ParseOpHook>
    getParseOperationHook(StringRef opName) const override;
  }];
}

class Place_Attr<string name, string attrMnemonic>
    : AttrDef<Place_Dialect, name> {
  let mnemonic = attrMnemonic;
}

def Place_MeshAttr : Place_Attr<"Mesh", "mesh"> {
  let summary = "An ordered set of logical devices that run an op together";
  let description = [{
    Written `#place.mesh<[gpu 0, gpu 1]>`, or `#place.mesh<gpu 0>` for one
    device. On the `host` target, each `gpu` is a host device.

    The devices form a grid with named axes, in row-major order. Here `gpu 0`
    and `gpu 1` lie along `tp`:

    ```mlir
    #place.mesh<[gpu 0, gpu 1, gpu 2, gpu 3] as [dp = 2, tp = 2]>
    ```

    Without `as`, the only axis is `tp`.
  }];
  let parameters = (ins ArrayRefParameter<"int64_t">:$devices,
                        ArrayRefParameter<"::mlir::StringAttr">:$axes,
                        ArrayRefParameter<"int64_t">:$shape);
  let builders = [AttrBuilder<(ins "::llvm::ArrayRef<int64_t>":$devices), [{
    return $_get($_ctxt, devices, StringAttr::get($_ctxt, kTensorAxis),
                 static_cast<int64_t>(devices.size()));
  }]>];
  let hasCustomAssemblyFormat = 1;
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    static constexpr int64_t kMaxDevices = 1024;
    /// The axis along which weights are split.
    static constexpr StringLiteral kTensorAxis = "tp";

    std::optional<size_t> findAxis(StringRef name) const;
    /// Where along `axis` the device at position `rank` of the list is.
    int64_t getCoordinate(size_t rank, size_t axis) const;
    /// The ranks that differ from `rank` only along `axis`, and itself, in order.
    SmallVector<size_t> getGroup(size_t rank, size_t axis) const;
    /// Whether the mesh is written with its axes.
    bool namesAxes() const {
      return getAxes().size() != 1 || getAxes().front() != kTensorAxis;
    }
    /// Formats the mesh as it is written: `gpu 0` or `[gpu 0, gpu 1]`.
    std::string str() const;
  }];
}

def Place_OnAttr : Place_Attr<"On", "on"> {
  let summary = "The placement of a tensor";
  let description = [{
    Stands in a tensor's encoding, alone or in a list beside its sizes.

    ```mlir
    tensor<8x64xf32, #place.on<gpu 1>>
    tensor<?x64xf32, [#partita.sizes<batch>, #place.on<gpu 1>]>
    ```

    Each device of the mesh holds all of the tensor, unless one of these follows:

    - `split = 1`: each holds an equal block along that dimension;
    - `partial`: the tensor is the sum of what they hold.

    On a mesh that names its axes, these say along which, as in
    `split = [dp = 0], partial = [tp]`. No two axes split the same dimension.

    With `memory = host`, a weight rests in the host's memory, and only a
    transfer to the mesh may use it.
  }];
  let parameters = (ins "MeshAttr":$mesh, ArrayRefParameter<"int64_t">:$spread,
                        "bool":$offloaded);
  let builders = [
    AttrBuilder<(ins "int64_t":$device, CArg<"bool", "false">:$offloaded), [{
      return $_get($_ctxt, MeshAttr::get($_ctxt, device), kWhole, offloaded);
    }]>
  ];
  let hasCustomAssemblyFormat = 1;
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    /// `spread` has an entry for each axis: the dimension that the axis splits,
    /// or one of these.
    static constexpr int64_t kWhole = -1, kPartial = -2;

    /// Whole on each device of `mesh`.
    static OnAttr getWhole(MeshAttr mesh, bool offloaded = false);
    /// The same mesh and memory.
    OnAttr with(ArrayRef<int64_t> spread) const {
      return get(getContext(), getMesh(), spread, getOffloaded());
    }
    /// The same, but for one axis.
    OnAttr with(size_t axis, int64_t entry) const;
    bool isPartial() const { return llvm::is_contained(getSpread(), kPartial); }
    /// The axes that split a dimension into two or more blocks.
    SmallVector<size_t> getSplitAxes() const;
    /// The mesh's first device.
    int64_t getDevice() const { return getMesh().getDevices().front(); }
    /// The placement in words, for diagnostics.
    std::string str() const;
  }];
}

def Place_CollectiveKind : I32EnumAttr<"CollectiveKind", "a collective", [
    I32EnumAttrCase<"AllReduce", 0, "all_reduce">,
    I32EnumAttrCase<"AllGather", 1, "all_gather">,
    I32EnumAttrCase<"ReduceScatter", 2, "reduce_scatter">]> {
  let cppNamespace = "::mlir::partita::place";
}

#endif // PARTITA_DIALECT_PLACE_IR_PLACEATTRS_TD
