file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(cinn_like_cli ${sources})
set_target_properties(cinn_like_cli PROPERTIES OUTPUT_NAME cinn_like)
target_compile_definitions(cinn_like_cli PRIVATE CINN_LIKE_VERSION="${PROJECT_VERSION}")
target_link_libraries(cinn_like_cli PRIVATE cinn_like gflags)

file(RELATIVE_PATH libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(cinn_like_cli PROPERTIES INSTALL_RPATH $ORIGIN/${libraries})
install(TARGETS cinn_like_cli)
