# The compiler with its MLIR and LLVM. Only our own programs load it, and the
# plugins of partita-opt link against it.
add_library(PartitaCore SHARED
  Guard.cpp
  LspMain.cpp
  OptMain.cpp
  WorkerMain.cpp
  ${PARTITA_UNUSED_TARGETS_SOURCE})
partita_use_mlir(PartitaCore)

# A plugin may call anything in these, whether or not we do.
get_property(offered GLOBAL PROPERTY PARTITA_LIBRARIES)
set(interfaces ${MLIR_EXPORTED_TARGETS})
list(FILTER interfaces INCLUDE REGEX
  "^MLIR(BytecodeOp|Call|Cast|ControlFlow|DestinationStyleOp|Function|InferTypeOp|SideEffect)Interfaces?$")
list(APPEND offered ${interfaces}
  LLVMSupport MLIRAnalysis MLIRArithDialect MLIRAsmParser MLIRFuncDialect MLIRIR
  MLIRMathDialect MLIRParser MLIRPass MLIRRewrite MLIRSCFDialect MLIRSupport
  MLIRTensorDialect MLIRTransformUtils MLIRTransforms)
target_link_libraries(PartitaCore PRIVATE
  MLIRLspServerLib MLIROptLib ${offered})

# Exporting the rest too would make the library a third larger.
set(hidden ${LLVM_AVAILABLE_LIBS} ${MLIR_EXPORTED_TARGETS} lldCommon lldELF zstd)
list(REMOVE_ITEM hidden ${offered})
list(TRANSFORM hidden REPLACE .+ lib\\0.a)
list(JOIN hidden : hidden)

list(TRANSFORM offered REPLACE .+ $<TARGET_FILE:\\0>)
target_link_options(PartitaCore PRIVATE
  LINKER:--whole-archive ${offered} LINKER:--no-whole-archive
  LINKER:--exclude-libs=${hidden}
  LINKER:-Bsymbolic,--gc-sections,--as-needed,--no-undefined)
