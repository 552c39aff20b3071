find_program(GRPC_CPP_PLUGIN grpc_cpp_plugin REQUIRED)

set(proto ${CMAKE_CURRENT_SOURCE_DIR}/kvdepot/v1/depot.proto)
set(stem ${CMAKE_CURRENT_BINARY_DIR}/kvdepot/v1/depot)
add_custom_command(
  OUTPUT ${stem}.pb.cc ${stem}.pb.h ${stem}.grpc.pb.cc ${stem}.grpc.pb.h
  COMMAND protobuf::protoc -I${CMAKE_CURRENT_SOURCE_DIR} --cpp_out=. --grpc_out=.
          --plugin=protoc-gen-grpc=${GRPC_CPP_PLUGIN} ${proto}
  DEPENDS ${proto})

# Each program links gRPC itself: the Python binding needs its own copy.
add_library(kvdepot_proto STATIC ${stem}.pb.cc ${stem}.grpc.pb.cc)
target_include_directories(kvdepot_proto SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
target_compile_options(kvdepot_proto PRIVATE -w)
target_link_libraries(kvdepot_proto PUBLIC protobuf::libprotobuf)
