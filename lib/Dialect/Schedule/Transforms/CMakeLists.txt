partita_tablegen(Passes.td Passes.h.inc "-gen-pass-decls -name=Schedule")

add_partita_library(PartitaScheduleTransforms
  Bucket.cpp
  Bufferize.cpp
  ChecksFirst.cpp
  ExpandCollectives.cpp
  FindProducts.cpp
  GroupLaunches.cpp
  Ordering.cpp
  PlanMemory.cpp
  Prefetch.cpp
  PreparedKeys.cpp
  ProductMatch.cpp
  SplitAttention.cpp
  Synchronize.cpp
  Verify.cpp
  LINK_LIBS MLIRFuncDialect MLIRPass PartitaKernelTransforms
  PartitaScheduleDialect)
