// From held chunks to the parts of a plan.
#pragma once

#include <cstdint>
#include <span>

#include "core/cache/transfer_spec.h"
#include "core/index/prefix_index.h"
#include "core/layout/family.h"
#include "core/transfer/plan.h"

namespace kvdepot {

// Whether the chunk has the sizes of its family. A key stands for a layout, so this fails only for
// what was not written by kvdepotd.
bool Fits(const Hold::Entry& entry, const Family& family);

// Adds what the entries of family number `number` have of `tokens`, a pool after a pool.
void AddParts(std::span<const Hold::Entry> entries, std::span<const Family> families,
              uint32_t number, TokenRange tokens, const TransferSpec& spec, Plan& plan);

// The first of `tokens` from which every pool of `family` has been given slots for them all.
uint32_t GivenFrom(const Family& family, TokenRange tokens, const TransferSpec& spec);

}  // namespace kvdepot
