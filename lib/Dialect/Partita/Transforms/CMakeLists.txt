add_partita_library(PartitaTransforms
  CheckInput.cpp
  Decompose.cpp
  Factors.cpp
  RequireSizes.cpp
  ShareLogSumExp.cpp
  LINK_LIBS MLIRFuncDialect MLIRPass MLIRTransformUtils PartitaDialect)
