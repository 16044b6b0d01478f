add_executable(partita-opt partita-opt.cpp)
target_link_libraries(partita-opt PRIVATE PartitaCore)
