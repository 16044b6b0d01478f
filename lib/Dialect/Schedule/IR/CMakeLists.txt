partita_tablegen(ScheduleOps.td
  ScheduleDialect.h.inc "-gen-dialect-decls -dialect=schedule"
  ScheduleDialect.cpp.inc "-gen-dialect-defs -dialect=schedule"
  ScheduleInterfaces.h.inc -gen-op-interface-decls
  ScheduleInterfaces.cpp.inc -gen-op-interface-defs
  ScheduleTypes.h.inc "-gen-typedef-decls -typedefs-dialect=schedule"
  ScheduleTypes.cpp.inc "-gen-typedef-defs -typedefs-dialect=schedule"
  ScheduleOps.h.inc -gen-op-decls
  ScheduleOps.cpp.inc -gen-op-defs)

add_partita_library(PartitaScheduleDialect
  ScheduleOps.cpp
  LINK_LIBS MLIRInferTypeOpInterface PartitaKernelDialect)
