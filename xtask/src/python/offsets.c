// Has the compiler write where one version of CPython keeps what the agent reads. It is never linked.
#define Py_BUILD_CORE 1
#include <Python.h>
#include <frameobject.h>
#include <stddef.h>

#include "internal/pycore_interp.h"
#include "internal/pycore_runtime.h"
#if PY_MINOR_VERSION >= 11
#include "internal/pycore_dict.h"
#include "internal/pycore_frame.h"
#endif
#if PY_MINOR_VERSION >= 14
#include "internal/pycore_interpframe_structs.h"
#endif

#define WRITE(table, name, value) __asm__ volatile("\n@@ " #table " " #name " %c0" : : "i"(value))
#define SIZE(name, type) WRITE(layout, name, sizeof(type))
#define FIELD(name, type, member) WRITE(layout, name, offsetof(type, member))
// Where `_Py_DebugOffsets` has the same number.
#define PUBLISHED(name, member) WRITE(published, name, offsetof(_Py_DebugOffsets, member))

void threads(void) {
    FIELD(runtime_interpreters, _PyRuntimeState, interpreters.head);
    FIELD(interpreter_next, PyInterpreterState, next);
#if PY_MINOR_VERSION == 10
    FIELD(interpreter_threads, PyInterpreterState, tstate_head);
#else
    FIELD(interpreter_threads, PyInterpreterState, threads.head);
#endif
#if PY_MINOR_VERSION <= 11
    FIELD(interpreter_modules, PyInterpreterState, modules);
#else
    FIELD(interpreter_modules, PyInterpreterState, imports.modules);
#endif
#if PY_MINOR_VERSION <= 11
    FIELD(runtime_gil, _PyRuntimeState, ceval.gil);
#else
    FIELD(interpreter_gil, PyInterpreterState, ceval.gil);
#endif
    // The kernel programs have these built in.
    _Static_assert(offsetof(struct _gil_runtime_state, last_holder) == 8, "");
    _Static_assert(offsetof(struct _gil_runtime_state, locked) == 16, "");
    _Static_assert(offsetof(struct _gil_runtime_state, switch_mutex) < 208, "");
    _Static_assert(sizeof(struct _gil_runtime_state) >= 208, "");
    FIELD(thread_previous, PyThreadState, prev);
    FIELD(thread_next, PyThreadState, next);
    FIELD(thread_id, PyThreadState, thread_id);
#if PY_MINOR_VERSION >= 11
    FIELD(thread_native_id, PyThreadState, native_thread_id);
#endif
#if PY_MINOR_VERSION == 10
    FIELD(thread_frame, PyThreadState, frame);
    FIELD(thread_cframe, PyThreadState, cframe);
    FIELD(cframe_previous, CFrame, previous);
#elif PY_MINOR_VERSION <= 12
    FIELD(thread_cframe, PyThreadState, cframe);
    FIELD(cframe_previous, _PyCFrame, previous);
    FIELD(cframe_frame, _PyCFrame, current_frame);
#else
    FIELD(thread_frame, PyThreadState, current_frame);
#endif
}

void frames(void) {
#if PY_MINOR_VERSION == 10
    FIELD(frame_previous, PyFrameObject, f_back);
    FIELD(frame_globals, PyFrameObject, f_globals);
    FIELD(frame_code, PyFrameObject, f_code);
    FIELD(frame_instruction, PyFrameObject, f_lasti);
#else
    FIELD(code_instructions, PyCodeObject, co_code_adaptive);
    FIELD(code_locals, PyCodeObject, co_nlocalsplus);
    FIELD(code_handlers, PyCodeObject, co_exceptiontable);
    FIELD(method_self, PyCFunctionObject, m_self);
    FIELD(frame_locals, _PyInterpreterFrame, localsplus);
    FIELD(frame_previous, _PyInterpreterFrame, previous);
    FIELD(frame_globals, _PyInterpreterFrame, f_globals);
#if PY_MINOR_VERSION <= 12
    FIELD(frame_code, _PyInterpreterFrame, f_code);
    FIELD(frame_instruction, _PyInterpreterFrame, prev_instr);
#else
    FIELD(frame_code, _PyInterpreterFrame, f_executable);
    FIELD(frame_instruction, _PyInterpreterFrame, instr_ptr);
#endif
#if PY_MINOR_VERSION == 11
    FIELD(frame_mark, _PyInterpreterFrame, is_entry);
#else
    FIELD(frame_mark, _PyInterpreterFrame, owner);
#endif
#endif
    FIELD(code_name, PyCodeObject, co_name);
    FIELD(code_file, PyCodeObject, co_filename);
    FIELD(code_line, PyCodeObject, co_firstlineno);
    FIELD(code_lines, PyCodeObject, co_linetable);
#if PY_MINOR_VERSION == 10
    FIELD(code_flags, PyCodeObject, co_flags);
    FIELD(code_constants, PyCodeObject, co_consts);
    FIELD(function_code, PyFunctionObject, func_code);
    FIELD(function_globals, PyFunctionObject, func_globals);
    FIELD(function_closure, PyFunctionObject, func_closure);
    FIELD(function_qualname, PyFunctionObject, func_qualname);
#else
    FIELD(code_qualname, PyCodeObject, co_qualname);
#endif
}

void objects(void) {
    FIELD(object_type, PyObject, ob_type);
    SIZE(object_body, PyObject);
    FIELD(type_name, PyTypeObject, tp_name);
    FIELD(type_flags, PyTypeObject, tp_flags);
    FIELD(type_size, PyTypeObject, tp_basicsize);
    FIELD(type_dict_offset, PyTypeObject, tp_dictoffset);
    FIELD(type_keys, PyHeapTypeObject, ht_cached_keys);
    FIELD(text_state, PyASCIIObject, state);
    FIELD(text_length, PyASCIIObject, length);
    SIZE(text_ascii, PyASCIIObject);
    SIZE(text_compact, PyCompactUnicodeObject);
#if PY_MINOR_VERSION <= 11
    FIELD(integer_size, PyVarObject, ob_size);
    FIELD(integer_digits, PyLongObject, ob_digit);
#else
    FIELD(integer_size, PyLongObject, long_value.lv_tag);
    FIELD(integer_digits, PyLongObject, long_value.ob_digit);
#endif
    FIELD(bytes_size, PyVarObject, ob_size);
    FIELD(bytes_items, PyBytesObject, ob_sval);
    FIELD(tuple_size, PyVarObject, ob_size);
    FIELD(tuple_items, PyTupleObject, ob_item);
    FIELD(dict_keys, PyDictObject, ma_keys);
    FIELD(dict_values, PyDictObject, ma_values);
#if PY_MINOR_VERSION == 10
    // Objects/dict-common.h, which is not installed.
    struct keys {
        Py_ssize_t dk_refcnt, dk_size;
        void *dk_lookup;
        Py_ssize_t dk_usable, dk_nentries;
        char dk_indices[];
    };
    FIELD(keys_size, struct keys, dk_size);
    FIELD(keys_count, struct keys, dk_nentries);
    FIELD(keys_indices, struct keys, dk_indices);
#else
    FIELD(keys_size, PyDictKeysObject, dk_log2_index_bytes);
    FIELD(keys_kind, PyDictKeysObject, dk_kind);
    FIELD(keys_count, PyDictKeysObject, dk_nentries);
    FIELD(keys_indices, PyDictKeysObject, dk_indices);
    FIELD(values_items, PyDictValues, values);
#endif
}

#if PY_MINOR_VERSION >= 13
void published(void) {
    PUBLISHED(runtime_interpreters, runtime_state.interpreters_head);
    PUBLISHED(interpreter_next, interpreter_state.next);
    PUBLISHED(interpreter_threads, interpreter_state.threads_head);
    PUBLISHED(interpreter_modules, interpreter_state.imports_modules);
    PUBLISHED(interpreter_gil, interpreter_state.ceval_gil);
    PUBLISHED(thread_previous, thread_state.prev);
    PUBLISHED(thread_next, thread_state.next);
    PUBLISHED(thread_id, thread_state.thread_id);
    PUBLISHED(thread_native_id, thread_state.native_thread_id);
    PUBLISHED(frame_locals, interpreter_frame.localsplus);
    PUBLISHED(thread_frame, thread_state.current_frame);
    PUBLISHED(frame_previous, interpreter_frame.previous);
    PUBLISHED(frame_code, interpreter_frame.executable);
    PUBLISHED(frame_mark, interpreter_frame.owner);
    PUBLISHED(frame_instruction, interpreter_frame.instr_ptr);
    PUBLISHED(code_instructions, code_object.co_code_adaptive);
    PUBLISHED(code_lines, code_object.linetable);
    PUBLISHED(code_name, code_object.name);
    PUBLISHED(code_file, code_object.filename);
    PUBLISHED(code_line, code_object.firstlineno);
    PUBLISHED(code_qualname, code_object.qualname);
    PUBLISHED(object_type, pyobject.ob_type);
    PUBLISHED(object_body, pyobject.size);
    PUBLISHED(type_name, type_object.tp_name);
    PUBLISHED(type_flags, type_object.tp_flags);
    PUBLISHED(text_state, unicode_object.state);
    PUBLISHED(text_length, unicode_object.length);
    PUBLISHED(text_ascii, unicode_object.asciiobject_size);
    PUBLISHED(integer_size, long_object.lv_tag);
    PUBLISHED(integer_digits, long_object.ob_digit);
    PUBLISHED(bytes_size, bytes_object.ob_size);
    PUBLISHED(bytes_items, bytes_object.ob_sval);
    PUBLISHED(tuple_size, tuple_object.ob_size);
    PUBLISHED(tuple_items, tuple_object.ob_item);
    PUBLISHED(dict_keys, dict_object.ma_keys);
    PUBLISHED(dict_values, dict_object.ma_values);
}
#endif
