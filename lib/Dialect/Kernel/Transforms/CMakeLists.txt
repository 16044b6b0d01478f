partita_tablegen(Passes.td Passes.h.inc "-gen-pass-decls -name=Kernel")

add_partita_library(PartitaKernelTransforms
  CollapseLoops.cpp
  Deduplicate.cpp
  ExpandGelu.cpp
  Reindex.cpp
  LINK_LIBS MLIRPass PartitaKernelDialect)
