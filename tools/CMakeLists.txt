add_subdirectory(common)
add_subdirectory(partita-compile)
add_subdirectory(partita-lsp-server)
add_subdirectory(partita-opt)
add_subdirectory(partita-run)
add_subdirectory(partita-worker)

# These tools load the compiler, and the simulator, only when they need them.
add_dependencies(partita-compile PartitaCompiler)
add_dependencies(partita-run PartitaCompiler)
