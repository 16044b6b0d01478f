# It leaves compiling to partita-worker, so its callers load no LLVM.
add_library(PartitaCompiler SHARED Compiler.cpp Queries.cpp)
target_link_libraries(PartitaCompiler PRIVATE PartitaOptions ${CMAKE_DL_LIBS})
target_link_options(PartitaCompiler PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/Exports.map
  LINKER:--gc-sections,--as-needed,--no-undefined)
