//! Where a version of CPython keeps what the agent reads.

use bytemuck::{Pod, Zeroable};
use profiler_unwind::cpython::CPython;

/// Offsets in bytes. `xtask/src/python/offsets.c` says which member each is in each version, and one that a
/// version lacks is zero.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Layout {
    pub runtime_interpreters: u16,
    pub interpreter_next: u16,
    pub interpreter_threads: u16,
    pub interpreter_modules: u16,
    pub runtime_gil: u16,
    pub interpreter_gil: u16,
    pub thread_previous: u16,
    pub thread_next: u16,
    pub thread_id: u16,
    pub thread_native_id: u16,
    pub thread_frame: u16,
    pub thread_cframe: u16,
    pub cframe_previous: u16,
    pub cframe_frame: u16,
    pub frame_previous: u16,
    pub frame_globals: u16,
    pub frame_code: u16,
    pub frame_mark: u16,
    pub frame_instruction: u16,
    pub frame_locals: u16,
    pub method_self: u16,
    pub code_locals: u16,
    pub code_handlers: u16,
    pub code_instructions: u16,
    pub code_lines: u16,
    pub code_name: u16,
    pub code_file: u16,
    pub code_line: u16,
    pub code_flags: u16,
    pub code_constants: u16,
    pub function_code: u16,
    pub function_globals: u16,
    pub function_closure: u16,
    pub function_qualname: u16,
    pub code_qualname: u16,
    pub object_type: u16,
    pub object_body: u16,
    pub type_name: u16,
    pub type_flags: u16,
    pub type_size: u16,
    pub type_dict_offset: u16,
    pub type_keys: u16,
    pub text_state: u16,
    pub text_length: u16,
    pub text_ascii: u16,
    pub text_compact: u16,
    pub integer_size: u16,
    pub integer_digits: u16,
    pub bytes_size: u16,
    pub bytes_items: u16,
    pub tuple_size: u16,
    pub tuple_items: u16,
    pub dict_keys: u16,
    pub dict_values: u16,
    pub keys_size: u16,
    pub keys_count: u16,
    pub keys_indices: u16,
    pub keys_kind: u16,
    pub values_items: u16,
}

#[derive(Clone, Copy)]
pub struct Version {
    /// The 11 of 3.11.
    pub minor: u16,
    pub layout: Layout,
    /// Where in `_Py_DebugOffsets` the running interpreter gives each of those, or zero.
    pub published: Layout,
}

impl Layout {
    // SAFETY: it is `Zeroable`.
    pub const NONE: Self = unsafe { std::mem::zeroed() };
}

impl Version {
    /// Prefers the interpreter's own numbers, from the bytes of its `_Py_DebugOffsets`, to the headers'.
    pub fn adopt(&mut self, offsets: &[u8]) -> Option<()> {
        let places: &[u16] = bytemuck::cast_slice(std::slice::from_ref(&self.published));
        let fields: &mut [u16] = bytemuck::cast_slice_mut(std::slice::from_mut(&mut self.layout));
        for (field, &place) in fields.iter_mut().zip(places).filter(|(_, place)| **place != 0) {
            let word = offsets.get(usize::from(place)..)?.first_chunk()?;
            *field = u64::from_le_bytes(*word).try_into().ok()?;
        }
        Some(())
    }

    /// `runtime` is the address of `_PyRuntime`.
    pub fn describe(&self, runtime: u64) -> CPython {
        let layout = &self.layout;
        CPython {
            interpreters: runtime.wrapping_add(layout.runtime_interpreters.into()),
            minor: self.minor,
            interpreter_next: layout.interpreter_next,
            interpreter_threads: layout.interpreter_threads,
            thread_previous: layout.thread_previous,
            thread_next: layout.thread_next,
            thread_id: layout.thread_id,
            thread_frame: layout.thread_frame,
            thread_cframe: layout.thread_cframe,
            cframe_previous: layout.cframe_previous,
            cframe_frame: layout.cframe_frame,
            frame_previous: layout.frame_previous,
            frame_code: layout.frame_code,
            frame_globals: layout.frame_globals,
            frame_mark: layout.frame_mark,
            code_name: layout.code_name,
            code_line: layout.code_line,
            text_ascii: layout.text_ascii,
            frame_instruction: layout.frame_instruction,
            code_instructions: layout.code_instructions,
            padding: 0,
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::inspect::runtime::cpython::versions::VERSIONS;

    /// By 3.13's `pycore_runtime.h`, the sixth word of `_Py_DebugOffsets` is `interpreters_head`.
    #[test]
    fn an_interpreters_own_offsets_count_unless_they_are_absurd() {
        let mut version = *VERSIONS.iter().find(|version| version.minor == 13).unwrap();
        let mut words = [8_u64; 128];
        words[5] = 4242;
        version.adopt(bytemuck::cast_slice(&words)).unwrap();
        assert_eq!(version.describe(1_000_000).interpreters, 1_004_242);
        words[5] = u64::MAX;
        assert!(version.adopt(bytemuck::cast_slice(&words)).is_none());
    }
}
