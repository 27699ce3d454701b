# The library that users link: the code of the internal one, with only the C API visible.
include(CMakePackageConfigHelpers)

file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(cinn_like_api SHARED ${sources} $<TARGET_OBJECTS:cinn_like>)
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(cinn_like_api PROPERTIES OUTPUT_NAME cinn_like EXPORT_NAME cinn_like
                      SOVERSION 1 LINK_DEPENDS ${exports})
target_compile_definitions(cinn_like_api PRIVATE CINN_LIKE_VERSION="${PROJECT_VERSION}")
get_target_property(dependencies cinn_like LINK_LIBRARIES)
target_link_libraries(cinn_like_api PRIVATE ${dependencies})
# The CPU's worker threads never end, so their code is never unloaded.
target_link_options(cinn_like_api PRIVATE LINKER:--version-script=${exports} LINKER:--no-undefined
                    LINKER:-z,nodelete)
target_include_directories(cinn_like_api INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                           $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)

set(package ${CMAKE_INSTALL_LIBDIR}/cmake/cinn_like)
write_basic_package_version_file(cinn_like-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(TARGETS cinn_like_api EXPORT package)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/cinn_like TYPE INCLUDE)
install(EXPORT package FILE cinn_like-config.cmake NAMESPACE cinn_like:: DESTINATION ${package})
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/cinn_like-config-version.cmake DESTINATION ${package})
