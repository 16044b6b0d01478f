partita_tablegen(KernelOps.td
  KernelDialect.h.inc "-gen-dialect-decls -dialect=kernel"
  KernelDialect.cpp.inc "-gen-dialect-defs -dialect=kernel"
  KernelOps.h.inc -gen-op-decls
  KernelOps.cpp.inc -gen-op-defs)
partita_tablegen(PagedOps.td
  PagedOps.h.inc -gen-op-decls
  PagedOps.cpp.inc -gen-op-defs)
partita_tablegen(StateScan.td
  StateScan.h.inc -gen-op-decls
  StateScan.cpp.inc -gen-op-defs)

add_partita_library(PartitaKernelDialect
  Access.cpp
  KernelOps.cpp
  KernelSyntax.cpp
  QuantizedOperand.cpp
  Visibility.cpp
  Symbols.cpp
  LINK_LIBS MLIRMathDialect PartitaDialect)
