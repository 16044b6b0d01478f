partita_tablegen(Passes.td Passes.h.inc "-gen-pass-decls -name KernelToTile")

add_partita_library(PartitaKernelToTile
  BlockBuilder.cpp
  Coalescing.cpp
  KernelToTile.cpp
  Map.cpp
  Matmul.cpp
  Matvec.cpp
  Members.cpp
  PagedSweep.cpp
  QuantizedMatmul.cpp
  Recurrence.cpp
  Rows.cpp
  Staging.cpp
  StateScan.cpp
  Sweep.cpp
  Visibility.cpp
  Window.cpp
  LINK_LIBS PartitaKernelCommon PartitaTileDialect MLIRGPUDialect
  MLIRLLVMDialect MLIRPass MLIRSCFDialect)
