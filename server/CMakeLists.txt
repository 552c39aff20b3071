find_library(GRPC_REFLECTION grpc++_reflection REQUIRED)
find_path(GRPC_PROTOS grpc/health/v1/health.proto PATH_SUFFIXES ../share/grpc-proto REQUIRED)
kvdepot_add_proto(kvdepot_health_proto ${GRPC_PROTOS} grpc/health/v1/health)

file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(kvdepotd ${sources})
target_link_libraries(kvdepotd PRIVATE kvdepot_core kvdepot_cuda kvdepot_proto kvdepot_health_proto
                                       CLI11::CLI11 ${GRPC_REFLECTION} PkgConfig::GRPC)
install(TARGETS kvdepotd COMPONENT programs)
