find_package(nlohmann_json 3 REQUIRED)

# What the compiler, the runtime, the simulator and the tools share. It uses no
# LLVM and lets no exception out, since not all of them have either.
add_partita_plain_library(PartitaBase ByteSize.cpp Json.cpp Ptxas.cpp Text.cpp)
target_link_libraries(PartitaBase PRIVATE ${CMAKE_DL_LIBS}
  PUBLIC $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
