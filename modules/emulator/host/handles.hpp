// Owns the objects that a program holds by handle, so that a stale handle is an error and no crash.
#pragma once
#include "host/api.hpp"

#include <cstdint>
#include <map>
#include <memory>

namespace weft::machine {

template <class Object, class Handle, cudaError_t Invalid = cudaErrorInvalidResourceHandle>
class Handles {
public:
  /// No number is given twice. The small ones have meanings of their own.
  Handle add(Object object = {}) {
    return reinterpret_cast<Handle>(objects_.emplace(next_ += 16, std::move(object)).first->first);
  }

  Object& at(Handle handle) {
    const auto found = objects_.find(reinterpret_cast<std::uintptr_t>(handle));
    require(found != objects_.end(), Invalid);
    return found->second;
  }

  void remove(Handle handle) { require(objects_.erase(reinterpret_cast<std::uintptr_t>(handle)) == 1, Invalid); }
  std::map<std::uintptr_t, Object>& all() { return objects_; }

private:
  std::map<std::uintptr_t, Object> objects_;
  std::uintptr_t next_ = 0x1000;
};

} // namespace weft::machine
