add_subdirectory(Engine)
add_subdirectory(Runtime)
add_subdirectory(Support)
add_subdirectory(Tools)
