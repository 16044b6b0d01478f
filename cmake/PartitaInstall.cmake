# The component Tools is what running Partita takes, and what the wheel holds.
# The component Development is what building against it takes.

include(CMakePackageConfigHelpers)

set(tools partita-compile partita-lsp-server partita-opt partita-run)
set(shared PartitaCompiler PartitaCore PartitaRuntime)
get_property(static GLOBAL PROPERTY PARTITA_LIBRARIES)
list(APPEND static PartitaProgramFormat PartitaStaticLLVM)

set_target_properties(${tools} PROPERTIES INSTALL_RPATH $ORIGIN/../lib)
foreach(library IN LISTS shared static)
  string(REGEX REPLACE ^Partita "" name ${library})
  set_target_properties(${library} PROPERTIES EXPORT_NAME ${name})
endforeach()

install(TARGETS ${tools} ${shared} EXPORT PartitaTargets
  RUNTIME DESTINATION bin COMPONENT Tools
  LIBRARY DESTINATION lib COMPONENT Tools
  INCLUDES DESTINATION include)
install(TARGETS partita-worker DESTINATION lib COMPONENT Tools)
install(TARGETS partita_sim DESTINATION lib/partita-sim COMPONENT Tools)

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME Development)
install(TARGETS ${static} EXPORT PartitaMLIRTargets
  ARCHIVE DESTINATION lib
  INCLUDES DESTINATION include)
install(TARGETS PartitaPlugin DESTINATION lib)
install(FILES ${PROJECT_BINARY_DIR}/sim/libcuda.so.1
  ${PROJECT_BINARY_DIR}/sim/libnccl.so.2 DESTINATION lib/partita-sim)
install(DIRECTORY include/ ${PROJECT_BINARY_DIR}/include/ DESTINATION include
  FILES_MATCHING PATTERN *.h PATTERN *.td PATTERN *.h.inc
  PATTERN CMakeFiles EXCLUDE)
install(DIRECTORY docs/ ${PARTITA_REFERENCE_DIR} DESTINATION share/doc/partita)

set(package lib/cmake/Partita)
install(EXPORT PartitaTargets NAMESPACE Partita:: DESTINATION ${package})
install(EXPORT PartitaMLIRTargets NAMESPACE Partita:: DESTINATION ${package})
configure_package_config_file(cmake/PartitaConfig.cmake.in PartitaConfig.cmake
  INSTALL_DESTINATION ${package})
write_basic_package_version_file(PartitaConfigVersion.cmake
  COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/PartitaConfig.cmake
  ${PROJECT_BINARY_DIR}/PartitaConfigVersion.cmake DESTINATION ${package})
