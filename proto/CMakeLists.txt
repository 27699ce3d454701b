foreach(name graph program report)
  add_custom_command(
    OUTPUT ${name}.pb.cc ${name}.pb.h
    COMMAND protobuf::protoc --cpp_out=${PROJECT_BINARY_DIR} -I${PROJECT_SOURCE_DIR}
            proto/${name}.proto
    DEPENDS ${name}.proto)
  add_library(proto_${name} STATIC ${name}.pb.cc)
  target_link_libraries(proto_${name} PUBLIC protobuf::libprotobuf)
endforeach()
target_link_libraries(proto_program PUBLIC proto_report)
