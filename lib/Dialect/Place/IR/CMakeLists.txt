partita_tablegen(ShortForms.td
  ShortForms.h.inc -gen-op-decls ShortForms.cpp.inc -gen-op-defs)

add_partita_library(PartitaPlaceDialect
  PlaceAttrs.cpp
  PlacedTypes.cpp
  PlaceOps.cpp
  ShortForms.cpp
  LINK_LIBS MLIRIR MLIRSideEffectInterfaces)
