/* The few parts of Python's stable ABI that are used here, so that its headers need not be
 * installed. The process that loads a library supplies them. */
#pragma once
#include <stddef.h>

typedef struct PyObject PyObject;
typedef struct PyThreadState PyThreadState;

typedef struct {
    void *buf;
    PyObject *obj;
    ptrdiff_t len, itemsize;
    int readonly, ndim;
    char *format;
    ptrdiff_t *shape, *strides, *suboffsets;
    void *internal;
} Py_buffer;

typedef struct {
    const char *name;
    PyObject *(*function)(PyObject *self, PyObject *const *arguments, ptrdiff_t count);
    int flags;
    const char *doc;
} PyMethodDef;

enum { PyBUF_STRIDES = 0x18, METH_FASTCALL = 0x80 };

PyThreadState *PyEval_SaveThread(void);
void PyEval_RestoreThread(PyThreadState *);

extern PyObject *PyExc_ValueError;
int PyErr_CheckSignals(void);
void PyErr_SetString(PyObject *type, const char *message);
void PyErr_Fetch(PyObject **type, PyObject **value, PyObject **traceback);
void PyErr_Restore(PyObject *type, PyObject *value, PyObject *traceback);

void Py_IncRef(PyObject *);
void Py_DecRef(PyObject *);
PyObject *PyCFunction_NewEx(PyMethodDef *, PyObject *self, PyObject *module);
PyObject *PyObject_CallFunctionObjArgs(PyObject *function, ...);
int PyObject_GetBuffer(PyObject *, Py_buffer *, int flags);
void PyBuffer_Release(Py_buffer *);
long long PyLong_AsLongLong(PyObject *);
PyObject *PyLong_FromLongLong(long long);
PyObject *PyList_GetItem(PyObject *, ptrdiff_t);
int PyList_SetItem(PyObject *, ptrdiff_t, PyObject *);
PyObject *PyTuple_New(ptrdiff_t);
ptrdiff_t PyTuple_Size(PyObject *);
PyObject *PyTuple_GetItem(PyObject *, ptrdiff_t);
int PyTuple_SetItem(PyObject *, ptrdiff_t, PyObject *);
