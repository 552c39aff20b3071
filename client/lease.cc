#include "client/lease.h"

#include "client/link.h"

namespace kvdepot::client {

void Lease::Release() {
  if (!guard_.Check().ok() || !owned_.exchange(false)) return;
  const std::shared_ptr<Link> link = link_.lock();
  if (!link || link->broken()) return;
  v1::LookupRequest request;
  request.add_release(id_);
  link->Lookup(request).IgnoreError();  // failing that, it expires
}

}  // namespace kvdepot::client
