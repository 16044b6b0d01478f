cmake_minimum_required(VERSION 3.22)
project(Plugin LANGUAGES C CXX)

find_package(Partita REQUIRED COMPONENTS MLIR)
add_library(Plugin MODULE Plugin.cpp)
target_link_libraries(Plugin PRIVATE Partita::Core)
target_link_options(Plugin PRIVATE LINKER:--no-undefined)
