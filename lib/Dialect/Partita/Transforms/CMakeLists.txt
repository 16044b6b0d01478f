add_partita_library(PartitaTransforms
  AbsorbLatents.cpp
  CheckInput.cpp
  Decompose.cpp
  Factors.cpp
  MakeSteps.cpp
  RecognizeMasks.cpp
  RequireSizes.cpp
  ShareLogSumExp.cpp
  LINK_LIBS MLIRFuncDialect MLIRPass MLIRTransformUtils PartitaDialect)
