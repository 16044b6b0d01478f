partita_tablegen(Passes.td Passes.h.inc "-gen-pass-decls -name=TargetTransforms")

add_partita_library(PartitaTargetTransforms
  ChannelsLast.cpp
  DecodeOnce.cpp
  HoistChecks.cpp
  IndexChecks.cpp
  MarkMutable.cpp
  PackWeights.cpp
  SplitPagedAttention.cpp
  SplitProducts.cpp
  LINK_LIBS PartitaScheduleDialect PartitaTransforms)
