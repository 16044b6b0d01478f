cmake_minimum_required(VERSION 3.22)
project(Migrate LANGUAGES C)

find_package(Partita REQUIRED COMPONENTS Compiler Runtime)
add_executable(migrate main.c)
target_link_libraries(migrate PRIVATE Partita::Compiler Partita::Runtime)
