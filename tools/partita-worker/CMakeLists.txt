add_executable(partita-worker partita-worker.cpp)
target_link_libraries(partita-worker PRIVATE PartitaCore)
# The C API's library looks for it beside itself.
set_target_properties(partita-worker PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}
  INSTALL_RPATH $ORIGIN)
add_dependencies(PartitaCompiler partita-worker)
