# Checked addresses of NumPy arrays. Typed memoryviews cost about a microsecond each, which
# is most of an EM step on small data. The caller keeps the array alive.
from cpython.buffer cimport (
    PyBUF_C_CONTIGUOUS,
    PyBUF_FORMAT,
    PyBUF_WRITABLE,
    PyBuffer_Release,
    PyObject_GetBuffer,
)

cdef object new_array, new_zeros
from numpy import empty as new_array, zeros as new_zeros


cdef void* address(array, Py_ssize_t size, Py_ssize_t itemsize, bint floating,
                   int flags) except? NULL:
    cdef Py_buffer view
    PyObject_GetBuffer(array, &view, flags | PyBUF_C_CONTIGUOUS | PyBUF_FORMAT)
    cdef void* start = view.buf
    cdef bint fits = (
        view.itemsize == itemsize
        and view.len == size * itemsize
        and (view.format[0] in b"fd" if floating else view.format[0] in b"ilq")
    )
    PyBuffer_Release(&view)
    if not fits:
        raise ValueError(
            f"Expected {size} contiguous {8 * itemsize}-bit values, "
            f"got {array.dtype} of shape {array.shape}."
        )
    return start


cdef inline const double* reading(array, Py_ssize_t size) except? NULL:
    return <const double*> address(array, size, sizeof(double), True, 0)


cdef inline double* writing(array, Py_ssize_t size) except? NULL:
    return <double*> address(array, size, sizeof(double), True, PyBUF_WRITABLE)


cdef inline const Py_ssize_t* indices(array, Py_ssize_t size) except? NULL:
    return <const Py_ssize_t*> address(array, size, sizeof(Py_ssize_t), False, 0)
