file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(kvdepot ${sources})
target_link_libraries(kvdepot PRIVATE kvdepot::client CLI11::CLI11 nlohmann_json::nlohmann_json)
install(TARGETS kvdepot COMPONENT programs)
