#pragma once

#include <chrono>
#include <thread>

#include "grpc/health/v1/health.grpc.pb.h"
#include "kvdepot/v1/depot.grpc.pb.h"

namespace kvdepot::server {

// grpc.health.v1.Health. gRPC's built-in one is a callback service, which starts polling threads of
// its own: they wake every second, and put one more thread switch into every other RPC.
class HealthService final : public grpc::health::v1::Health::Service {
 public:
  using Request = grpc::health::v1::HealthCheckRequest;
  using Response = grpc::health::v1::HealthCheckResponse;

  grpc::Status Check(grpc::ServerContext* /*context*/, const Request* request,
                     Response* response) override {
    if (!IsKnown(*request)) return {grpc::StatusCode::NOT_FOUND, "there is no such service"};
    response->set_status(Response::SERVING);
    return grpc::Status::OK;
  }

  // The daemon serves for as long as it listens, so there is no change to tell of.
  grpc::Status Watch(grpc::ServerContext* context, const Request* request,
                     grpc::ServerWriter<Response>* stream) override {
    Response response;
    response.set_status(IsKnown(*request) ? Response::SERVING : Response::SERVICE_UNKNOWN);
    stream->Write(response);
    while (!context->IsCancelled()) std::this_thread::sleep_for(std::chrono::milliseconds(500));
    return grpc::Status::CANCELLED;
  }

 private:
  static bool IsKnown(const Request& request) {
    return request.service().empty() || request.service() == v1::Depot::service_full_name();
  }
};

}  // namespace kvdepot::server
