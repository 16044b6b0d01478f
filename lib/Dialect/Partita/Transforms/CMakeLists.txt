add_partita_library(PartitaTransforms
  CheckInput.cpp
  Decompose.cpp
  Factors.cpp
  RecognizeMasks.cpp
  RequireSizes.cpp
  ShareLogSumExp.cpp
  LINK_LIBS MLIRFuncDialect MLIRPass MLIRTransformUtils PartitaDialect)
