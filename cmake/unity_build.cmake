# A target's source files are compiled as one translation unit, because most of the
# time of a single file goes to the headers and templates that it shares with its neighbours.
#
# CMake's own UNITY_BUILD includes files by absolute paths, with which ccache would miss in every
# other clone.

set(CINN_LIKE_SEPARATE "" CACHE STRING
    "A regular expression: source files whose paths match it are compiled one by one")

# Replaces the target's sources by one unit. A file stays separate if it has
# definitions of its own or the property SKIP_UNITY_BUILD_INCLUSION.
function(cinn_like_unity_build target)
  get_property(sources TARGET ${target} PROPERTY SOURCES)
  get_property(source_dir TARGET ${target} PROPERTY SOURCE_DIR)
  set(joined "")
  set(includes "")
  foreach(source IN LISTS sources)
    cmake_path(ABSOLUTE_PATH source BASE_DIRECTORY ${source_dir} OUTPUT_VARIABLE file)
    if(NOT EXISTS ${file})
      continue()
    endif()
    cmake_path(RELATIVE_PATH file BASE_DIRECTORY ${PROJECT_SOURCE_DIR} OUTPUT_VARIABLE path)
    get_source_file_property(skip ${file} DIRECTORY ${source_dir} SKIP_UNITY_BUILD_INCLUSION)
    get_source_file_property(definitions ${file} DIRECTORY ${source_dir} COMPILE_DEFINITIONS)
    get_source_file_property(generated ${file} DIRECTORY ${source_dir} GENERATED)
    if(skip OR definitions OR generated
       OR (CINN_LIKE_SEPARATE AND path MATCHES "${CINN_LIKE_SEPARATE}"))
      continue()
    endif()
    list(APPEND joined ${source})
    string(APPEND includes "#include \"${path}\"\n")
  endforeach()

  list(LENGTH joined count)
  if(count GREATER 1)
    get_property(binary_dir TARGET ${target} PROPERTY BINARY_DIR)
    set(unit ${binary_dir}/${target}.unity.cc)
    file(CONFIGURE OUTPUT ${unit} CONTENT "${includes}" @ONLY)
    list(REMOVE_ITEM sources ${joined})
    set_property(TARGET ${target} PROPERTY SOURCES ${sources} ${unit})
  endif()
endfunction()
