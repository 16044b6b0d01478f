partita_tablegen(Passes.td Passes.h.inc "-gen-pass-decls -name=PartitaToKernel")
partita_tablegen(RootInterface.td
  RootInterface.h.inc -gen-op-interface-decls
  RootInterface.cpp.inc -gen-op-interface-defs)

add_partita_library(PartitaToKernel
  AttentionRoots.cpp
  ElementEmitter.cpp
  Epilogue.cpp
  Fuse.cpp
  FusionPlan.cpp
  GuardUpdates.cpp
  KernelBuilder.cpp
  OrderedRoots.cpp
  PagedRoots.cpp
  SlotRoots.cpp
  LINK_LIBS PartitaTargetTransforms)
