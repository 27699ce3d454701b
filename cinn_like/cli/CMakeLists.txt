# The page of --html carries its layout library, which adds 120 kB where Graphviz would add a dozen
# shared libraries.
find_path(CINN_LIKE_DAGRE_DIR dagre.min.js
          HINTS /usr/lib/python3/dist-packages/xstatic/pkg/dagre/data REQUIRED)
file(READ ${CINN_LIKE_DAGRE_DIR}/dagre.min.js dagre)
file(READ ${CINN_LIKE_DAGRE_DIR}/dagre.js licence LIMIT 4096)
string(REGEX MATCH "/\\*\nCopyright[^*]*\\*/" licence "${licence}")
set(script "")
foreach(name words.js plan.js graph.js details.js chart.js main.js)
  file(READ page/${name} text)
  string(APPEND script "${text}")
endforeach()
file(READ page/style.css style)
file(READ page/page.html page)
string(CONFIGURE "${page}" page @ONLY)
file(CONFIGURE OUTPUT page.inc CONTENT [[R"page(@page@)page"]] @ONLY)
file(GLOB page_files page/*)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${page_files})

file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(cinn_like_cli ${sources})
set_target_properties(cinn_like_cli PROPERTIES OUTPUT_NAME cinn_like)
target_compile_definitions(cinn_like_cli PRIVATE CINN_LIKE_VERSION="${PROJECT_VERSION}")
# Of CUDA's headers it takes only NVTX, which loads a profiler's library if there is one.
target_link_libraries(cinn_like_cli PRIVATE cinn_like cuda_headers ${CMAKE_DL_LIBS})

file(RELATIVE_PATH libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(cinn_like_cli PROPERTIES INSTALL_RPATH $ORIGIN/${libraries})
install(TARGETS cinn_like_cli)
