#pragma once

#include <openssl/sha.h>

#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>

#include "core/keys/key.h"

namespace kvdepot {

static_assert(std::endian::native == std::endian::little, "keys hash numbers as they lie");

// SHA-256 that can be finished at any point and then carried on. It uses OpenSSL's low-level
// calls because their state is a plain struct: copying an EVP context allocates.
class Hasher {
 public:
  Hasher() { SHA256_Init(&state_); }

  template <typename T>
  Hasher& Raw(std::span<const T> values) {
    SHA256_Update(&state_, values.data(), values.size_bytes());
    return *this;
  }

  Hasher& Number(uint64_t value) { return Raw<uint64_t>({&value, 1}); }
  Hasher& Text(std::string_view text) { return Number(text.size()).Raw<char>(text); }
  Hasher& Add(const Key& key) { return Number(key.high).Number(key.low); }

  // Tag and value are both length-prefixed, so no two sequences of fields hash alike.
  Hasher& Field(std::string_view tag, std::string_view value) { return Text(tag).Text(value); }
  Hasher& Field(std::string_view tag, uint64_t value) {
    return Text(tag).Number(sizeof(value)).Number(value);
  }

  Key Finish() const {
    SHA256_CTX state = state_;
    std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
    SHA256_Final(digest.data(), &state);
    Key key;
    std::memcpy(&key.high, digest.data(), sizeof(key.high));
    std::memcpy(&key.low, digest.data() + sizeof(key.high), sizeof(key.low));
    return key;
  }

 private:
  SHA256_CTX state_{};
};

}  // namespace kvdepot
