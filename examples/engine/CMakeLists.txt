cmake_minimum_required(VERSION 3.22)
project(StreamTokens LANGUAGES C)

find_package(Partita REQUIRED COMPONENTS Runtime)
add_executable(stream-tokens main.c)
target_link_libraries(stream-tokens PRIVATE Partita::Runtime)
