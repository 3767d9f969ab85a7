/* A `Stage` on PyTensor's C backend: one Python function, for any inputs and outputs. */
#include "common.h"
#include "interpreter.h"

/* The first fields of runtime.c's frame. */
typedef struct frame {
    i64 *port;
    const i64 *(*prepare)(struct frame *, i64 first, i64 imports, i64 key_words);
    i64 (*run)(struct frame *);
} frame;

/* The arguments of `stage`. The imports and exports are tuples of (cell, dtype, rank), where a cell
 * is the list in which PyTensor keeps a variable's value. FLAGS are the cells in which it notes
 * that an output is computed. */
enum { IS_FIRST, FRAME_IN, FRAME_OUT, IMPORTS, EXPORTS, AS_ARRAY, EMPTY, FLAGS, TRUE, NONE };
enum { CELL, DTYPE, RANK };

static PyObject *field(PyObject *arrays, i64 i, int which) {
    return PyTuple_GetItem(PyTuple_GetItem(arrays, i), which);
}

static void put(PyObject *cell, PyObject *value) {
    Py_IncRef(value);
    PyList_SetItem(cell, 0, value);
}

static int fail(const char *message) {
    PyErr_SetString(PyExc_ValueError, message);
    return 1;
}

/* Takes over the reference to `array`, which then lives as long as the view. */
static int view_of(PyObject *array, Py_buffer *view) {
    int failed = !array || PyObject_GetBuffer(array, view, PyBUF_STRIDES);
    Py_DecRef(array);
    return failed;
}

/* An op that runs in Python may return anything. */
static int is_fit(const Py_buffer *view, i64 rank) {
    i64 bits = (intptr_t)view->buf;
    for (int axis = 0; axis < view->ndim; axis++)
        bits |= view->shape[axis] > 1 ? view->strides[axis] : 0;
    return view->ndim == rank && !(view->len && bits & (min(view->itemsize, 8) - 1));
}

static PyObject *allocate(PyObject *empty, const i64 *lengths, i64 rank, PyObject *dtype) {
    PyObject *shape = PyTuple_New(rank);
    if (!shape) return NULL;
    for (i64 axis = 0; axis < rank; axis++)
        PyTuple_SetItem(shape, axis, PyLong_FromLongLong(lengths[axis]));
    PyObject *array = PyObject_CallFunctionObjArgs(empty, shape, dtype, NULL);
    Py_DecRef(shape);
    return array;
}

/* Fills `views`, first for the imports and then for the exports, and runs the stage. */
static int run_stage(PyObject *const *given, frame *call, Py_buffer *views) {
    i64 imports = PyTuple_Size(given[IMPORTS]), exports = PyTuple_Size(given[EXPORTS]);
    i64 *key = call->port + imports;
    for (i64 i = 0; i < imports; i++, views++) {
        PyObject *value = PyList_GetItem(field(given[IMPORTS], i, CELL), 0);
        PyObject *dtype = field(given[IMPORTS], i, DTYPE);
        PyObject *array = PyObject_CallFunctionObjArgs(given[AS_ARRAY], value, dtype, NULL);
        if (view_of(array, views)) return 1;
        if (!is_fit(views, PyLong_AsLongLong(field(given[IMPORTS], i, RANK))))
            return fail("an operation returned an unaligned array, or one of the wrong rank");
        call->port[i] = (intptr_t)views->buf;
        for (int axis = 0; axis < views->ndim; axis++) *key++ = views->shape[axis];
        for (int axis = 0; axis < views->ndim; axis++) *key++ = views->strides[axis];
    }
    i64 key_words = key - call->port - imports;
    const i64 *shapes = call->prepare(call, given[IS_FIRST] == given[TRUE], imports, key_words);
    if (!shapes) return fail(FAILURE);
    for (i64 i = 0; i < exports; i++, views++) {
        i64 rank = PyLong_AsLongLong(field(given[EXPORTS], i, RANK));
        PyObject *array = allocate(given[EMPTY], shapes, rank, field(given[EXPORTS], i, DTYPE));
        if (view_of(array, views)) return 1;
        call->port[i] = (intptr_t)views->buf, shapes += rank;
    }
    return call->run(call) && fail(FAILURE);
}

static PyObject *stage(PyObject *self, PyObject *const *given, ptrdiff_t count) {
    (void)self, (void)count;
    i64 imports = PyTuple_Size(given[IMPORTS]), exports = PyTuple_Size(given[EXPORTS]);
    Py_buffer views[imports + exports + 1];
    memset(views, 0, sizeof views);
    PyObject *address = PyList_GetItem(given[FRAME_IN], 0);
    frame *call = (frame *)(intptr_t)PyLong_AsLongLong(address);
    if ((intptr_t)call == -1) return NULL;
    put(given[FRAME_OUT], address);
    int failed = run_stage(given, call, views);
    for (i64 i = 0; i < exports && !failed; i++)
        put(field(given[EXPORTS], i, CELL), views[imports + i].obj);
    for (i64 i = 0; i < imports + exports; i++) PyBuffer_Release(views + i);
    if (failed) return NULL;
    for (i64 i = 0; i <= exports; i++) put(PyTuple_GetItem(given[FLAGS], i), given[TRUE]);
    Py_IncRef(given[NONE]);
    return given[NONE];
}

PyObject *stage_function(void) {
    static PyMethodDef method = {"stage", stage, METH_FASTCALL, NULL};
    return PyCFunction_NewEx(&method, NULL, NULL);
}
