# libcinn_like_runtime.a: the C API without the compiler and the simulator, as one object that holds all the code that
# it needs but for libc and libstdc++, and shows no other name.
#
# It is static because Debian's archives of Protobuf and Abseil are built for executables: no shared
# library can take their code.

function(cinn_like_runtime_library)
  set(archives "")
  foreach(name protobuf z glog xxhash)
    find_library(CINN_LIKE_ARCHIVE_${name} lib${name}.a)
    if(NOT CINN_LIKE_ARCHIVE_${name})
      message(WARNING "There is no lib${name}.a, so the runtime library is not built")
      add_custom_target(cinn_like_runtime)
      return()
    endif()
    list(APPEND archives ${CINN_LIKE_ARCHIVE_${name}})
  endforeach()
  cmake_path(GET CINN_LIKE_ARCHIVE_protobuf PARENT_PATH folder)
  file(GLOB abseil ${folder}/libabsl_*.a)

  set(header ${PROJECT_SOURCE_DIR}/include/cinn_like/cinn_like.h)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${header})
  file(READ ${header} declarations)
  string(REGEX MATCHALL "cinn_like_[a-z_]+\\(" functions "${declarations}")
  list(TRANSFORM functions REPLACE "\\(" "")
  list(FILTER functions EXCLUDE REGEX "^cinn_like_(compile|xla)")
  list(TRANSFORM functions PREPEND --undefined= OUTPUT_VARIABLE roots)
  list(TRANSFORM functions PREPEND --keep-global-symbol= OUTPUT_VARIABLE shown)

  file(GLOB stand_ins CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/cinn_like/api/runtime/*.cc)
  add_library(runtime_api OBJECT ${stand_ins} cinn_like/api/boundary.cc cinn_like/api/program.cc
              cinn_like/api/session.cc cinn_like/options/controls.cc cinn_like/options/flags.cc
              cinn_like/options/settings.cc hlir/readers/suggestion.cc)
  target_compile_definitions(runtime_api PRIVATE CINN_LIKE_VERSION="${PROJECT_VERSION}")
  target_link_libraries(runtime_api PRIVATE runtime)
  cinn_like_unity_build(runtime_api)

  # The linker drops whatever those functions do not reach.
  set(libraries hlir runtime runtime_cpu runtime_cuda proto_program proto_report)
  foreach(target runtime_api ${libraries})
    target_compile_options(${target} PRIVATE -ffunction-sections -fdata-sections)
  endforeach()
  target_compile_options(runtime_api PRIVATE -Os)
  target_compile_options(proto_report PRIVATE -Os)
  list(TRANSFORM libraries REPLACE ".+" "$<TARGET_FILE:\\0>" OUTPUT_VARIABLE own)
  set(objects $<TARGET_OBJECTS:runtime_api>)
  set(object ${PROJECT_BINARY_DIR}/cinn_like_runtime.o)
  set(library ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/libcinn_like_runtime.a)
  add_custom_command(
    OUTPUT ${library}
    COMMAND ${CMAKE_LINKER} --relocatable --gc-sections --force-group-allocation ${roots}
            -o ${object} ${objects} -T ${PROJECT_SOURCE_DIR}/cmake/runtime_library.ld
            --start-group ${own} ${archives} ${abseil} --end-group
    # A symbol of the kind "unique" must be weak before it can be hidden.
    COMMAND ${CMAKE_OBJCOPY} --wildcard --weaken-symbol=_Z* ${object}
    COMMAND ${CMAKE_OBJCOPY} ${shown} ${object}
    COMMAND ${CMAKE_OBJCOPY} --strip-unneeded ${object}
    COMMAND ${CMAKE_AR} rcsD ${library} ${object}
    DEPENDS ${objects} ${libraries} ${PROJECT_SOURCE_DIR}/cmake/runtime_library.ld
    COMMAND_EXPAND_LISTS VERBATIM)
  add_custom_target(cinn_like_runtime ALL DEPENDS ${library})
  add_dependencies(cinn_like_runtime runtime_api)
  install(FILES ${library} TYPE LIB)

  add_library(cinn_like_runtime_interface INTERFACE)
  set_target_properties(cinn_like_runtime_interface PROPERTIES EXPORT_NAME runtime)
  target_include_directories(cinn_like_runtime_interface INTERFACE
                             $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  target_link_libraries(cinn_like_runtime_interface INTERFACE
                        $<INSTALL_PREFIX>/${CMAKE_INSTALL_LIBDIR}/libcinn_like_runtime.a stdc++ m)
  install(TARGETS cinn_like_runtime_interface EXPORT package)
endfunction()
