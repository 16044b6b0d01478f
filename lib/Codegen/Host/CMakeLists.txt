partita_tablegen(Passes.td Passes.h.inc "-gen-pass-decls -name Host")

add_partita_library(PartitaHostCodegen
  Chip.cpp
  ConvertToLLVM.cpp
  EmitBinary.cpp
  ExpandHalfFloats.cpp
  ExpandMath.cpp
  Host.cpp
  NativeCode.cpp
  LINK_LIBS
  MLIRArithToLLVM
  MLIRArithTransforms
  MLIRBuiltinToLLVMIRTranslation
  MLIRControlFlowToLLVM
  MLIRFuncToLLVM
  MLIRLLVMToLLVMIRTranslation
  MLIRMathToLLVM
  MLIRMathToLibm
  MLIRMathTransforms
  MLIRMemRefToLLVM
  MLIRReconcileUnrealizedCasts
  MLIRSCFToControlFlow
  MLIRUBToLLVM
  MLIRVectorToLLVM
  PartitaKernelToVector
  PartitaScheduleTransforms
  PartitaTargetTransforms
  lldELF)

# lld resets all of LLVM's command-line options, which would drop partita-opt's
# flags in mid-run and race with other compilations. See NativeCode.cpp.
target_link_options(PartitaHostCodegen INTERFACE
  LINKER:--wrap=_ZN4llvm2cl25ResetAllOptionOccurrencesEv)
