add_executable(partita-lsp-server partita-lsp-server.cpp)
target_link_libraries(partita-lsp-server PRIVATE PartitaCore)
