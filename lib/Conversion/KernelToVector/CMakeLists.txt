partita_tablegen(Passes.td Passes.h.inc "-gen-pass-decls -name KernelToVector")

add_partita_library(PartitaKernelToVector
  Codebook.cpp
  Combine.cpp
  Cost.cpp
  Evaluator.cpp
  ExprEmitter.cpp
  KernelBuilder.cpp
  KernelToVector.cpp
  LoopBuilder.cpp
  LoopNest.cpp
  Map.cpp
  Matmul.cpp
  Operand.cpp
  Product.cpp
  QuantizedProduct.cpp
  Routines.cpp
  Rows.cpp
  Sweep.cpp
  LINK_LIBS
  MLIRFuncDialect
  MLIRLLVMDialect
  MLIRPass
  MLIRSCFDialect
  MLIRVectorDialect
  PartitaKernelCommon)
