add_library(kvdepot_cuda STATIC absent.cc)
target_link_libraries(kvdepot_cuda PUBLIC kvdepot_core)
