# The C API and the tools read options with this, and so need no LLVM for it.
add_partita_plain_library(PartitaOptions Chips.cpp MapSyntax.cpp Schema.cpp)
target_link_libraries(PartitaOptions PUBLIC PartitaBase)
