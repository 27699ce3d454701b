# libcinn_like_runtime.a: the C API without the compiler, as one object that holds all the code that
# it needs but for libc and libstdc++, and shows no other name.
#
# It is static because Debian's archives of Protobuf and Abseil are built for executables: no shared
# library can take their code.

function(cinn_like_runtime_library)
  set(archives "")
  foreach(name protobuf z glog gflags unwind lzma xxhash)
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

  # The linker drops whatever those functions do not reach.
  set(folders hlir hlir_readers runtime runtime_cpu runtime_cuda runtime_sim)
  foreach(target cinn_like cinn_like_api ${folders} proto_program proto_report)
    target_compile_options(${target} PRIVATE -ffunction-sections -fdata-sections)
  endforeach()
  set(libraries ${folders} proto_program proto_report)
  list(TRANSFORM libraries REPLACE ".+" "$<TARGET_FILE:\\0>" OUTPUT_VARIABLE own)
  set(object ${PROJECT_BINARY_DIR}/cinn_like_runtime.o)
  set(library ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/libcinn_like_runtime.a)
  add_custom_command(
    OUTPUT ${library}
    COMMAND ${CMAKE_LINKER} --relocatable --gc-sections --force-group-allocation ${roots}
            -o ${object} $<TARGET_OBJECTS:cinn_like_api> $<TARGET_OBJECTS:cinn_like>
            -T ${PROJECT_SOURCE_DIR}/cmake/runtime_library.ld
            --start-group ${own} ${archives} ${abseil} --end-group
    COMMAND ${CMAKE_OBJCOPY} ${shown} ${object}
    COMMAND ${CMAKE_OBJCOPY} --strip-unneeded ${object}
    COMMAND ${CMAKE_AR} rcsD ${library} ${object}
    DEPENDS $<TARGET_OBJECTS:cinn_like_api> $<TARGET_OBJECTS:cinn_like> ${libraries}
            ${PROJECT_SOURCE_DIR}/cmake/runtime_library.ld
    COMMAND_EXPAND_LISTS VERBATIM)
  add_custom_target(cinn_like_runtime ALL DEPENDS ${library})
  add_dependencies(cinn_like_runtime cinn_like_api)
  install(FILES ${library} TYPE LIB)

  add_library(cinn_like_runtime_interface INTERFACE)
  set_target_properties(cinn_like_runtime_interface PROPERTIES EXPORT_NAME runtime)
  target_include_directories(cinn_like_runtime_interface INTERFACE
                             $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  target_link_libraries(cinn_like_runtime_interface INTERFACE
                        $<INSTALL_PREFIX>/${CMAKE_INSTALL_LIBDIR}/libcinn_like_runtime.a stdc++ m)
  install(TARGETS cinn_like_runtime_interface EXPORT package)
endfunction()
