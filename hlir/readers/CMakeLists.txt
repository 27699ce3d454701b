# ONNX's own CMake package also demands libraries that we do not use.
find_library(ONNX_PROTO_LIBRARY onnx_proto REQUIRED)

cinn_like_library(hlir_readers hlir hlir_reference)
target_link_libraries(hlir_readers PRIVATE ${ONNX_PROTO_LIBRARY} proto_graph)
set_source_files_properties(onnx/model.cc PROPERTIES COMPILE_DEFINITIONS
                            "ONNX_NAMESPACE=onnx;ONNX_ML=1")
