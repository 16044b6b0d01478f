partita_tablegen(Passes.td Passes.h.inc "-gen-pass-decls -name=Schedule")

add_partita_library(PartitaScheduleTransforms
  Bucket.cpp
  Bufferize.cpp
  ChecksFirst.cpp
  FindProducts.cpp
  GroupLaunches.cpp
  Ordering.cpp
  PlanMemory.cpp
  Prefetch.cpp
  PreparedKeys.cpp
  ProductMatch.cpp
  Synchronize.cpp
  Verify.cpp
  LINK_LIBS MLIRFuncDialect MLIRPass PartitaScheduleDialect)
