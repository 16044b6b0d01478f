add_partita_library(PartitaTransforms
  AbsorbLatents.cpp
  CheckInput.cpp
  Decompose.cpp
  Factors.cpp
  MakeSteps.cpp
  NarrowToRows.cpp
  RecognizeMasks.cpp
  RequireSizes.cpp
  ShareLogSumExp.cpp
  StepSizes.cpp
  LINK_LIBS MLIRFuncDialect MLIRPass MLIRTransformUtils PartitaDialect)
