# Built only by `./dev fuzz-parsers`.
function(add_partita_fuzzer name source library)
  add_executable(${name} EXCLUDE_FROM_ALL ${source} ${ARGN})
  target_link_libraries(${name} PRIVATE ${library})
  target_link_options(${name} PRIVATE -fsanitize=fuzzer)
endfunction()

add_partita_fuzzer(partita-fuzz-files FuzzFiles.cpp PartitaTensorFiles)
add_partita_fuzzer(partita-fuzz-ptx FuzzPtx.cpp partita_sim)

# Only the reader itself is instrumented, since MLIR's libraries are not.
set(reader ${PROJECT_SOURCE_DIR}/lib/Dialect/Place/Transforms)
add_partita_fuzzer(partita-fuzz-device-map FuzzDeviceMap.cpp PartitaPlaceDialect
  ${reader}/DeviceMap.cpp ${reader}/DeviceMapJson.cpp
  ${PROJECT_SOURCE_DIR}/lib/Options/MapSyntax.cpp)
target_link_libraries(partita-fuzz-device-map PRIVATE
  PartitaBase PartitaCompilerOptions)
add_dependencies(partita-fuzz-device-map partita-generated-headers)
set(sanitizers -fsanitize=fuzzer-no-link,undefined -fno-sanitize=vptr)
target_compile_options(partita-fuzz-device-map PRIVATE ${sanitizers})
target_link_options(partita-fuzz-device-map PRIVATE ${sanitizers})
