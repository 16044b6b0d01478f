add_partita_library(PartitaSupport
  Bounds.cpp
  Expr.cpp
  ExprSyntax.cpp
  Locations.cpp
  Nesting.cpp
  LINK_LIBS MLIRIR PartitaBase)
