// CuPy's side of a call: its arrays as Array views, its current stream and its memory pool.
#pragma once

#include "bindings/numpy_dtype.h"

#include <map>
#include <optional>
#include <utility>

#include "bindings/gil.h"
#include "cuda/frame/stream.h"

namespace convops::bindings {

// What a call looks up in Python, found once. Never destroyed: the interpreter may be gone by then.
struct Cupy {
  static const Cupy& get() {
    PYBIND11_CONSTINIT static pybind11::gil_safe_call_once_and_store<Cupy> storage;
    return storage.call_once_and_store_result([] { return Cupy(); }).get_stored();
  }

  static pybind11::object intern(const char* name) {
    return pybind11::reinterpret_steal<pybind11::object>(PyUnicode_InternFromString(name));
  }

  pybind11::object module = pybind11::module_::import("cupy");
  pybind11::object ndarray = module.attr("ndarray");
  pybind11::object alloc = module.attr("cuda").attr("alloc");
  pybind11::object get_current_stream = module.attr("cuda").attr("get_current_stream");
  pybind11::object data = intern("data"), ptr = intern("ptr"), device_id = intern("device_id"),
                   dtype = intern("dtype"), shape = intern("shape"), strides = intern("strides");
};

inline void* address_of(pybind11::handle owner) {
  return PyLong_AsVoidPtr(pybind11::getattr(owner, Cupy::get().ptr).ptr());
}

// Calls into CuPy, which lets go of the GIL at times.
template <class... Handles>
pybind11::object call(pybind11::handle function, Handles... arguments) {
  const auto invoke = [&] {
    return PyObject_CallFunctionObjArgs(function.ptr(), arguments.ptr()..., nullptr);
  };
  PyObject* const result = call_or_park(invoke);
  if (result == nullptr) throw pybind11::error_already_set();
  return pybind11::reinterpret_steal<pybind11::object>(result);
}

// Notes the device of each array that this thread unwraps, for as long as it lives.
class OperandDevices {
 public:
  OperandDevices() : outer_(std::exchange(innermost, this)) {}
  ~OperandDevices() { innermost = outer_; }
  OperandDevices(const OperandDevices&) = delete;
  OperandDevices& operator=(const OperandDevices&) = delete;

  static void note(int ordinal) {
    if (!innermost->first) innermost->first = ordinal;
    if (innermost->first != ordinal) innermost->other = ordinal;
  }

  std::optional<int> first, other;  // an empty array has no device

 private:
  static inline thread_local OperandDevices* innermost = nullptr;
  OperandDevices* const outer_;
};

// CuPy's current stream on the current device. Its pool keeps a free list for each stream, so a
// block may go back as soon as the work that uses it is queued. Blocks are taken and given back
// within a WithoutGil.
class CupyStream final : public cuda::Stream {
 public:
  explicit CupyStream(int ordinal)
      : Stream(cuda::describe_device(ordinal), address_of(call(Cupy::get().get_current_stream))) {}

  void* allocate(Index bytes) override {
    const WithGilAgain gil;
    pybind11::object block = call(Cupy::get().alloc, pybind11::int_(bytes));
    void* const address = address_of(block);
    blocks_.emplace(address, std::move(block));
    return address;
  }

  void release(void* memory) noexcept override {
    const WithGilAgain gil;
    call_or_park(Py_DecRef, blocks_.extract(memory).mapped().release().ptr());
  }

 private:
  std::map<void*, pybind11::object> blocks_;
};

// A CuPy array's view, unless the kernels cannot read its type, its rank or its alignment. A
// misaligned access would end the process's CUDA context.
inline std::optional<Array> view_of(pybind11::handle source) {
  namespace py = pybind11;
  const Cupy& cupy = Cupy::get();
  const py::object memory = py::getattr(source, cupy.data);
  const py::tuple shape = py::getattr(source, cupy.shape),
                  strides = py::getattr(source, cupy.strides);
  const auto type = dtype_of(py::reinterpret_borrow<py::dtype>(py::getattr(source, cupy.dtype)));
  if (!type || shape.size() > kMaxRank) return std::nullopt;
  Array array{address_of(memory), *type, static_cast<int>(shape.size())};
  const Index size = item_size(*type);
  auto address_bits = reinterpret_cast<std::intptr_t>(array.data);
  for (int axis = 0; axis < array.rank; ++axis) {
    array.shape[axis] = PyLong_AsSsize_t(PyTuple_GET_ITEM(shape.ptr(), axis));
    if (array.shape[axis] <= 1) continue;
    const Py_ssize_t stride = PyLong_AsSsize_t(PyTuple_GET_ITEM(strides.ptr(), axis));
    array.strides[axis] = stride >> __builtin_ctzll(size);
    address_bits |= stride;
  }
  if ((address_bits & (size - 1)) != 0) return std::nullopt;
  if (array.data != nullptr) OperandDevices::note(py::getattr(memory, cupy.device_id).cast<int>());
  return array;
}

}  // namespace convops::bindings

template <>
struct pybind11::detail::type_caster<convops::Array> {
  PYBIND11_TYPE_CASTER(convops::Array, const_name("aligned cupy.ndarray | None"));

  bool load(handle source, bool /*convert*/) {
    if (source.is_none()) return true;
    if (!isinstance(source, convops::bindings::Cupy::get().ndarray)) return false;
    const auto view = convops::bindings::view_of(source);
    if (view) value = *view;
    return view.has_value();
  }
};
