cmake_minimum_required(VERSION 3.22)
project(Generate LANGUAGES C)

find_package(Partita REQUIRED COMPONENTS Runtime)
add_executable(generate main.c)
target_link_libraries(generate PRIVATE Partita::Runtime)
