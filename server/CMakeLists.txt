find_library(GRPC_REFLECTION grpc++_reflection REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(kvdepotd ${sources})
target_link_libraries(kvdepotd PRIVATE kvdepot_core kvdepot_cuda kvdepot_proto CLI11::CLI11
                                       ${GRPC_REFLECTION} PkgConfig::GRPC)
install(TARGETS kvdepotd COMPONENT programs)
