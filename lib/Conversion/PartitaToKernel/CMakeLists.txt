partita_tablegen(Passes.td Passes.h.inc "-gen-pass-decls -name=PartitaToKernel")

add_partita_library(PartitaToKernel
  AttentionRoots.cpp
  ChannelsLast.cpp
  ElementEmitter.cpp
  Epilogue.cpp
  Fuse.cpp
  FusionPlan.cpp
  GuardUpdates.cpp
  HoistChecks.cpp
  IndexSpace.cpp
  KernelBuilder.cpp
  MarkMutable.cpp
  PackWeights.cpp
  Picking.cpp
  ScalarBuilder.cpp
  SplitAttention.cpp
  SplitProducts.cpp
  LINK_LIBS PartitaScheduleDialect PartitaTransforms)
