find_package(CLI11 2.1 REQUIRED)

add_custom_command(OUTPUT Format1_generated.h
  COMMAND ${PARTITA_FLATC} --cpp --scoped-enums --gen-object-api
          --cpp-std c++17 ${CMAKE_CURRENT_SOURCE_DIR}/Format1.fbs
  DEPENDS Format1.fbs)

add_library(PartitaToolSupport STATIC
  Compiler.cpp Files.cpp Format1_generated.h Migration.cpp Tool.cpp)
target_include_directories(PartitaToolSupport PUBLIC ..
  PRIVATE ${PROJECT_BINARY_DIR}/tools)
target_compile_definitions(PartitaToolSupport PRIVATE
  PARTITA_VERSION="${PROJECT_VERSION}")
target_compile_options(PartitaToolSupport PUBLIC $<$<CONFIG:Release>:-O1>)
target_link_options(PartitaToolSupport INTERFACE LINKER:--gc-sections)
target_link_libraries(PartitaToolSupport PUBLIC PartitaCheckpoints
  PartitaOptions PartitaProgramReader PartitaRuntime ${CMAKE_DL_LIBS}
  PRIVATE CLI11::CLI11)
