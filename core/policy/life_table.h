#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <vector>

#include "core/policy/age.h"
#include "core/policy/outlook.h"

namespace kvdepot {

// For each group and band of age: how long chunks have waited there, and how many were reused.
// Their ratio is the rate of reuse. It follows chunks whether a tier holds them or not, so what is
// evicted does not bend what is learnt.
//
// Not thread-safe.
class LifeTable {
 public:
  struct Cell {
    // In chunks times ticks. Between calls of Settle() it lacks `waiting` times the ticks since.
    double waited = 0;
    float reused = 0;
    uint32_t waiting = 0;
  };
  using Row = std::array<Cell, kBands>;

  // Time passes for all that wait.
  void Advance() { ++unsettled_; }

  void Enter(Group group, uint32_t band, uint32_t chunks) {
    Cell& cell = At(group, band);
    cell.waiting += chunks;
    cell.waited -= chunks * unsettled_;
  }
  void Leave(Group group, uint32_t band, uint32_t chunks) {
    Cell& cell = At(group, band);
    cell.waiting -= chunks;
    cell.waited += chunks * unsettled_;
  }
  void CountReuse(Group group, uint32_t band, uint32_t chunks) {
    At(group, band).reused += static_cast<float>(chunks);
  }

  // Brings `waited` up to date in the first `bands`, beyond which nothing waits, and then
  // multiplies all that has been seen by `kept`.
  void Settle(uint32_t bands, double kept) {
    for (const Group group : groups_) {
      for (uint32_t band = 0; band < bands; ++band) {
        Cell& cell = At(group, band);
        cell.waited = Faded(cell.waited + (cell.waiting * unsettled_), kept);
        cell.reused = static_cast<float>(Faded(cell.reused, kept));
      }
    }
    unsettled_ = 0;
  }

  // Those that have a row.
  const std::vector<Group>& groups() const { return groups_; }
  const Row& row(Group group) const { return *rows_[group.number()]; }

 private:
  // Arithmetic on numbers that fade without end gets slow.
  static double Faded(double value, double kept) { return value < 1e-6 ? 0 : value * kept; }

  Cell& At(Group group, uint32_t band) {
    std::unique_ptr<Row>& row = rows_[group.number()];
    if (!row) {
      row = std::make_unique<Row>();
      groups_.push_back(group);
    }
    return (*row)[band];
  }

  std::array<std::unique_ptr<Row>, Group::kCount> rows_;
  std::vector<Group> groups_;
  double unsettled_ = 0;
};

}  // namespace kvdepot
