add_library(PartitaCompiler SHARED
  Compiler.cpp
  Guard.cpp
  LspMain.cpp
  OptMain.cpp
  WorkerMain.cpp
  ${PARTITA_UNUSED_TARGETS_SOURCE})
partita_use_mlir(PartitaCompiler)
target_link_libraries(PartitaCompiler PRIVATE
  MLIRLspServerLib MLIROptLib PartitaTarget)
target_link_options(PartitaCompiler PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/Exports.map
  LINKER:--gc-sections,--as-needed,--no-undefined)

# The library looks for this beside itself.
add_executable(partita-worker Worker.cpp)
target_link_libraries(partita-worker PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(partita-worker PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
add_dependencies(PartitaCompiler partita-worker)
