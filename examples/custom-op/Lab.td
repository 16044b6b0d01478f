// Ops of another dialect, which Partita compiles by their interfaces alone.

include "partita/Dialect/Partita/IR/PartitaBase.td"

def Lab_Dialect : Dialect {
  let name = "lab";
  let cppNamespace = "::lab";
  let dependentDialects = ["::mlir::partita::PartitaDialect"];
}

class Lab_Op<string mnemonic, list<Trait> traits>
    : Partita_CompiledOp<Lab_Dialect, mnemonic, traits> {
  let arguments = (ins 2DTensorOf<[Partita_Float]>:$input);
  let results = (outs 2DTensorOf<[Partita_Float]>:$result);
  let assemblyFormat =
      "$input attr-dict `:` functional-type(operands, results)";
}

def Lab_RollOp : Lab_Op<"roll", [Partita_Indexed, Partita_InferLike<"Input">,
    Partita_Shardable, Partita_SizeConditions]> {
  let summary = "Moves each element one column on, and the last to the front";
}

def Lab_RampOp : Lab_Op<"ramp", [Partita_BuildsElements,
    Partita_IndexingOpInterface, Partita_InferLike<"Input">,
    Partita_Unshardable<"an element depends on its place in the whole">]> {
  let summary = "Adds to each element its row-major position";
}

def Lab_RangeOp : Lab_Op<"range",
    [Partita_Decomposable, Partita_InferTypes, Partita_Shardable]> {
  let summary = "The least and the greatest element of each row";
  let results = (outs 1DTensorOf<[Partita_Float]>:$least,
                      1DTensorOf<[Partita_Float]>:$greatest);
}
