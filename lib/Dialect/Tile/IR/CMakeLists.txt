partita_tablegen(TileBase.td
  TileDialect.h.inc "-gen-dialect-decls -dialect=tile"
  TileDialect.cpp.inc "-gen-dialect-defs -dialect=tile"
  TileAttrs.h.inc "-gen-attrdef-decls -attrdefs-dialect=tile"
  TileAttrs.cpp.inc "-gen-attrdef-defs -attrdefs-dialect=tile"
  TileTypes.h.inc "-gen-typedef-decls -typedefs-dialect=tile"
  TileTypes.cpp.inc "-gen-typedef-defs -typedefs-dialect=tile")
partita_tablegen(TileOps.td
  TileOps.h.inc -gen-op-decls
  TileOps.cpp.inc -gen-op-defs)

add_partita_library(PartitaTileDialect
  Distribution.cpp
  SharedAccess.cpp
  TileDialect.cpp
  TileOps.cpp
  LINK_LIBS MLIRArithDialect MLIRIR PartitaDialect)
