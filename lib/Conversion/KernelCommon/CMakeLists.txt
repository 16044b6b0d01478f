add_partita_library(PartitaKernelCommon
  ExprEmitter.cpp
  Remarks.cpp
  Scalars.cpp
  Sweep.cpp
  LINK_LIBS PartitaKernelDialect)
