// A Python module for the common calls, which Python alone would take longer over than the op.
//
// Each function returns None for a call that is not plain or not right. ops/eager.py's callers
// then take the general route, which knows every other case and words every error.
#include <torch/csrc/autograd/python_variable.h>

#include "eager/autograd.h"

namespace unpoolx::eager {
namespace {

namespace py = pybind11;

// Set by `bind`, and never released.
PyObject *switches_class, *geometry_of_pooling, *general_route;
PyObject *geometry_fields[6], *switches_fields[4];
enum { kPacked, kGeometry, kChannels, kChannelsLast };

// Below this many cells, handing the interpreter to other threads costs more than the op.
constexpr int64_t kLongCall = 1 << 14;

py::object owned(PyObject* object) {
  if (!object) throw python_error();
  return py::reinterpret_steal<py::object>(object);
}

bool is_tensor(PyObject* object) {
  const auto type = reinterpret_cast<PyObject*>(Py_TYPE(object));
  return type == THPVariableClass || type == ParameterClass;
}

bool takes(PyObject* x) { return is_tensor(x) && is_plain(THPVariable_Unpack(x)); }

bool is_channels_last(const Tensor& x) {
  return x.stride(1) == 1 && x.stride(-1) != 1 && x.size(1) > 1;
}

// Empty unless all its fields are tuples of plain ints.
Geometry read(PyObject* geometry) {
  Geometry flat;
  for (PyObject* name : geometry_fields) {
    const py::object field = owned(PyObject_GetAttr(geometry, name));
    if (!PyTuple_Check(field.ptr())) return {};
    for (Py_ssize_t axis = 0; axis < PyTuple_GET_SIZE(field.ptr()); ++axis) {
      PyObject* number = PyTuple_GET_ITEM(field.ptr(), axis);
      int overflow = 0;
      if (!PyLong_CheckExact(number)) return {};
      flat.push_back(PyLong_AsLongLongAndOverflow(number, &overflow));  // -1, which is refused
    }
  }
  return flat;
}

// A geometry never changes, and an unpooling or the next call often has the last one.
Geometry read_cached(PyObject* geometry) {
  static PyObject* last = nullptr;
  static Geometry flat;
  if (geometry != last) {
    flat = read(geometry);
    Py_XSETREF(last, Py_NewRef(geometry));
  }
  return flat;
}

// Whether `kernel` accepted its arguments.
template <class Kernel>
bool attempt(const Tensor& x, Kernel kernel) {
  std::optional<py::gil_scoped_release> others_may_run;
  if (x.numel() > kLongCall) others_may_run.emplace();
  try {
    kernel();
  } catch (const c10::ValueError&) {
    return false;
  }
  return true;
}

PyObject* apply(const Linear& op, const Tensor& x, const Tensor& packed) {
  Tensor y;
  if (op.geometry.empty() || !attempt(x, [&] { y = op(x, packed); })) Py_RETURN_NONE;
  record(op, x, packed, y);
  return THPVariable_Wrap(std::move(y));
}

// (dims, x, kernel_size, stride, padding, dilation, ceil_mode) -> (maxima, Switches)
PyObject* max_pool(PyObject*, PyObject* const* args, Py_ssize_t) {
  HANDLE_TH_ERRORS
  const int64_t dims = PyLong_AsLong(args[0]);
  if (!takes(args[1]) || THPVariable_Unpack(args[1]).dim() != dims + 2) Py_RETURN_NONE;
  const Tensor& x = THPVariable_Unpack(args[1]);
  const py::tuple size(dims);
  for (int64_t axis = 0; axis < dims; ++axis) {
    PyTuple_SET_ITEM(size.ptr(), axis, PyLong_FromLongLong(x.size(2 + axis)));
  }
  PyObject* pooling[] = {size.ptr(), args[2], args[3], args[4], args[5], args[6]};
  const auto geometry = py::reinterpret_steal<py::object>(
      PyObject_Vectorcall(geometry_of_pooling, pooling, 6, nullptr));
  if (!geometry) {
    if (!PyErr_ExceptionMatches(PyExc_Exception)) return nullptr;
    PyErr_Clear();
    Py_RETURN_NONE;
  }

  // At given switches, the maxima are `collect`.
  Linear op{false, read_cached(geometry.ptr()), is_channels_last(x)};
  Tensor y, packed;
  const auto kernel = [&] {
    const at::AutoDispatchBelowADInplaceOrView guard;
    std::tie(y, packed) = Kernels::of(x).max_pool.call(x, op.geometry, op.channels_last);
  };
  if (!attempt(x, kernel)) Py_RETURN_NONE;
  const py::object values[] = {owned(THPVariable_Wrap(packed)), geometry, py::int_(x.size(1)),
                               py::bool_(op.channels_last)};
  record(std::move(op), x, packed, y);

  static PyObject* const nothing = PyTuple_New(0);
  const auto type = reinterpret_cast<PyTypeObject*>(switches_class);
  const py::object switches = owned(PyBaseObject_Type.tp_new(type, nothing, nullptr));
  for (int field = 0; field < 4; ++field) {
    if (PyObject_GenericSetAttr(switches.ptr(), switches_fields[field], values[field].ptr())) {
      return nullptr;
    }
  }
  return PyTuple_Pack(2, owned(THPVariable_Wrap(std::move(y))).ptr(), switches.ptr());
  END_HANDLE_TH_ERRORS
}

// (spreads, x, switches) -> tensor
PyObject* at_switches(PyObject*, PyObject* const* args, Py_ssize_t) {
  HANDLE_TH_ERRORS
  if (reinterpret_cast<PyObject*>(Py_TYPE(args[2])) != switches_class || !takes(args[1])) {
    Py_RETURN_NONE;
  }
  const Tensor& x = THPVariable_Unpack(args[1]);
  const auto field = [&](int index) {
    return owned(PyObject_GetAttr(args[2], switches_fields[index]));
  };
  const py::object packed = field(kPacked);
  const bool channels_last = is_channels_last(x);
  if (!is_tensor(packed.ptr()) || THPVariable_Unpack(packed.ptr()).device() != x.device() ||
      !field(kChannels).equal(py::int_(x.size(1))) ||
      !field(kChannelsLast).is(py::bool_(channels_last))) {
    Py_RETURN_NONE;
  }
  const Linear op{args[0] == Py_True, read(field(kGeometry).ptr()), channels_last};
  return apply(op, x, THPVariable_Unpack(packed.ptr()));
  END_HANDLE_TH_ERRORS
}

// (spreads, x, geometry) -> tensor, from or to whole windows
PyObject* at_windows(PyObject*, PyObject* const* args, Py_ssize_t) {
  HANDLE_TH_ERRORS
  if (!takes(args[1])) Py_RETURN_NONE;
  const Tensor& x = THPVariable_Unpack(args[1]);
  const Linear op{args[0] == Py_True, read(args[2]), is_channels_last(x)};
  if (int64_t(op.geometry.size()) != 6 * (x.dim() - 2)) Py_RETURN_NONE;
  return apply(op, x, {});
  END_HANDLE_TH_ERRORS
}

// (Switches, pooling_geometry, the general route, the number of a library that is ready)
PyObject* bind(PyObject*, PyObject* const* args, Py_ssize_t) {
  switches_class = Py_NewRef(args[0]), geometry_of_pooling = Py_NewRef(args[1]);
  general_route = Py_NewRef(args[2]);
  PyObject** place = geometry_fields;
  for (auto name : {"input_size", "output_size", "kernel_size", "stride", "padding", "dilation"}) {
    *place++ = PyUnicode_InternFromString(name);
  }
  place = switches_fields;
  for (auto name : {"packed", "geometry", "channels", "channels_last"}) {
    *place++ = PyUnicode_InternFromString(name);
  }
  ready[PyLong_AsLong(args[3])] = true;
  Py_RETURN_NONE;
}

#define FUNCTION(name) {#name, reinterpret_cast<PyCFunction>(name), METH_FASTCALL, nullptr}
PyMethodDef functions[] = {
    FUNCTION(max_pool), FUNCTION(at_switches), FUNCTION(at_windows), FUNCTION(bind), {}};
PyModuleDef definition = {PyModuleDef_HEAD_INIT, "unpoolx_eager", nullptr, -1, functions};

}  // namespace

Tensor in_python(const Linear& op, const Tensor& x, const Tensor& packed) {
  const py::gil_scoped_acquire gil;
  const py::tuple flat(op.geometry.size());
  for (size_t i = 0; i < op.geometry.size(); ++i) {
    PyTuple_SET_ITEM(flat.ptr(), i, PyLong_FromLongLong(op.geometry[i]));
  }
  const py::object result = py::handle(general_route)(
      op.spreads, owned(THPVariable_Wrap(x)), owned(THPVariable_Wrap(packed)), flat,
      op.channels_last);
  return THPVariable_Unpack(result.ptr());
}

}  // namespace unpoolx::eager

PyMODINIT_FUNC PyInit_unpoolx_eager() { return PyModule_Create(&unpoolx::eager::definition); }
