#include "server/daemon.h"

int main(int argc, char** argv) { return kvdepot::server::Main(argc, argv); }
