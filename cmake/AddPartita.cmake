# Functions that declare the compiler's libraries and its generated code.

include(StaticLLVM)

# Whatever includes MLIR links this. Internal headers are named from lib/.
add_library(PartitaCompilerOptions INTERFACE)
target_include_directories(PartitaCompilerOptions SYSTEM INTERFACE
  ${LLVM_INCLUDE_DIRS} ${MLIR_INCLUDE_DIRS})
target_include_directories(PartitaCompilerOptions INTERFACE
  ${PROJECT_SOURCE_DIR}/lib ${PROJECT_BINARY_DIR}/lib)
# Compiling a model spends its time in MLIR and LLVM, so -O1 costs users
# nothing and halves our own build.
set(PARTITA_COMPILER_FLAGS
  -fno-exceptions -fvisibility-inlines-hidden $<$<CONFIG:Release>:-O1>)
target_compile_options(PartitaCompilerOptions INTERFACE
  ${PARTITA_COMPILER_FLAGS})

include(PrecompiledHeader)

add_custom_target(partita-generated-headers)

# partita_tablegen(FILE.td OUTPUT "FLAGS" [OUTPUT "FLAGS"]...)
function(partita_tablegen definitions)
  set(LLVM_TARGET_DEFINITIONS ${definitions})
  set(arguments ${ARGN})
  while(arguments)
    list(POP_FRONT arguments output flags)
    separate_arguments(flags)
    tablegen(MLIR ${output} ${flags} EXTRA_INCLUDES
      ${MLIR_INCLUDE_DIRS} ${PROJECT_SOURCE_DIR}/lib)
  endwhile()
  file(RELATIVE_PATH path ${PROJECT_SOURCE_DIR}
    ${CMAKE_CURRENT_SOURCE_DIR}/${definitions})
  string(MAKE_C_IDENTIFIER ${path} target)
  add_custom_target(${target} DEPENDS ${TABLEGEN_OUTPUT})
  add_dependencies(partita-generated-headers ${target})
endfunction()

# Builds TARGET's C++ sources as part of the compiler.
function(partita_use_mlir target)
  target_link_libraries(${target} PRIVATE
    $<BUILD_INTERFACE:PartitaCompilerOptions>)
  partita_use_precompiled_header(${target})
  add_dependencies(${target} partita-generated-headers)
endfunction()

# add_partita_library(NAME SOURCES... [LINK_LIBS LIBRARIES...])
function(add_partita_library name)
  cmake_parse_arguments(ARG "" "" "LINK_LIBS" ${ARGN})
  add_library(${name} STATIC ${ARG_UNPARSED_ARGUMENTS})
  partita_use_mlir(${name})
  target_link_libraries(${name} PUBLIC ${ARG_LINK_LIBS})
  set_property(GLOBAL APPEND PROPERTY PARTITA_LIBRARIES ${name})
endfunction()

# add_partita_plain_library(NAME SOURCES...)
# A part of the compiler that includes nothing of MLIR or LLVM.
function(add_partita_plain_library name)
  add_library(${name} STATIC ${ARGN})
  target_include_directories(${name} PUBLIC
    $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/lib>)
  target_compile_options(${name} PRIVATE $<$<CONFIG:Release>:-O1>)
  set_property(GLOBAL APPEND PROPERTY PARTITA_LIBRARIES ${name})
endfunction()

# add_partita_unittest(NAME SOURCES... [LINK_LIBS LIBRARIES...])
# lit finds the GoogleTest binary by its folder and its name's suffix, "Tests".
function(add_partita_unittest name)
  cmake_parse_arguments(ARG "" "" "LINK_LIBS" ${ARGN})
  add_executable(${name} ${ARG_UNPARSED_ARGUMENTS})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/lib)
  target_compile_options(${name} PRIVATE -O0)
  target_link_libraries(${name} PRIVATE GTest::gtest_main ${ARG_LINK_LIBS})
  set_target_properties(${name} PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  add_dependencies(partita-test-depends ${name})
endfunction()
