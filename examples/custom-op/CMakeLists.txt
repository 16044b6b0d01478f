cmake_minimum_required(VERSION 3.22)
project(Lab LANGUAGES C CXX)

find_package(Partita REQUIRED COMPONENTS MLIR)
list(APPEND CMAKE_MODULE_PATH ${LLVM_CMAKE_DIR})
include(TableGen)

set(LLVM_TARGET_DEFINITIONS Lab.td)
set(folders EXTRA_INCLUDES ${MLIR_INCLUDE_DIRS} ${PARTITA_INCLUDE_DIRS})
tablegen(MLIR LabDialect.h.inc -gen-dialect-decls -dialect=lab ${folders})
tablegen(MLIR LabDialect.cpp.inc -gen-dialect-defs -dialect=lab ${folders})
tablegen(MLIR LabOps.h.inc -gen-op-decls ${folders})
tablegen(MLIR LabOps.cpp.inc -gen-op-defs ${folders})

add_library(Lab MODULE Lab.cpp ${TABLEGEN_OUTPUT})
target_include_directories(Lab PRIVATE ${PROJECT_BINARY_DIR})
target_link_libraries(Lab PRIVATE Partita::Core)
target_link_options(Lab PRIVATE LINKER:--no-undefined)
